#include "training/summary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "output.h"
#include "training/adapter.h"
#include "training/facts.h"

enum {
    LABEL_WIDTH = 15,
    VALUE_WIDTH = 64,
    MOST_DATASETS = 4,
    MOST_TAGS = 10,
    MOST_KEYS = 12,
    TAG_WIDTH = 28,
    BAR_WIDTH = 26,
};

/* Text that is put together before it is cut to its width. */
typedef struct line {
    char text[1024];
    size_t size;
} line;

static void add_text(line *line, tl_text text) {
    size_t room = sizeof line->text - line->size;
    size_t size = text.size < room ? text.size : room;
    memcpy(line->text + line->size, text.data, size);
    line->size += size;
}

static void add(line *line, const char *string) {
    add_text(line, tl_text_of(string));
}

/* Starts another part of a list. */
static void add_part(line *line, const char *string) {
    add(line, line->size > 0 ? ", " : "");
    add(line, string);
}

static void add_value(line *line, const tl_value *value) {
    char *json = NULL;
    if (value && value->kind < TL_VALUE_ARRAY)
        add_text(line, value->text);
    else if (value && tl_value_json(value, 0, &json, NULL) == TL_OK)
        add(line, json);
    free(json);
}

static void add_fact(line *line, const char *label, const tl_value *metadata, fact fact) {
    const tl_value *value = find_fact(metadata, fact);
    if (value)
        add_part(line, label);
    add_value(line, value);
}

/* "444 of 740", or whichever of the two is known. */
static void add_progress(line *line, const tl_value *metadata, fact done, fact planned) {
    add_value(line, find_fact(metadata, done));
    const tl_value *goal = find_fact(metadata, planned);
    bool is_alone = line->size == 0;
    add(line, goal && !is_alone ? " of " : "");
    add_value(line, goal);
    add(line, goal && is_alone ? " planned" : "");
}

static void add_rank(line *line, const tl_value *metadata, adapter adapter) {
    const tl_value *stated = find_fact(metadata, RANK);
    char text[48] = "";
    if (adapter.type && adapter.least_rank == adapter.most_rank)
        snprintf(text, sizeof text, "%" PRIu64, adapter.most_rank);
    else if (adapter.type)
        snprintf(text, sizeof text, "%" PRIu64 "-%" PRIu64, adapter.least_rank, adapter.most_rank);
    bool varies = adapter.type && (adapter.least_rank < adapter.most_rank ||
                                   (stated && strcmp(stated->text.data, "Dynamic") == 0));
    if (stated && !varies)
        add_value(line, stated);
    else
        add(line, text);
}

static line network_of(const tl_value *metadata, adapter adapter) {
    line line = {0};
    add_fact(&line, "", metadata, NETWORK);
    add_fact(&line, "", metadata, ALGORITHM);
    if (line.size == 0 && adapter.type)
        add(&line, adapter.type);
    return line;
}

/* Prints the line, unless it is empty, and empties it. Returns how many lines that was. */
static size_t put(const char *label, line *line) {
    if (line->size == 0)
        return 0;
    printf("%-*s", LABEL_WIDTH, label);
    print_fitted((tl_text){line->text, line->size}, VALUE_WIDTH);
    putchar('\n');
    line->size = 0;
    return 1;
}

static size_t put_fact(const char *label, const tl_value *metadata, fact fact) {
    line line = {0};
    add_fact(&line, "", metadata, fact);
    return put(label, &line);
}

static size_t print_network(const tl_model *model, const tl_value *metadata) {
    counter modules = {0};
    adapter adapter = examine_adapter(model, &modules);
    line line = network_of(metadata, adapter);
    size_t lines = put("Network", &line);
    add_rank(&line, metadata, adapter);
    if (line.size > 0 && !find_fact(metadata, RANK))
        add(&line, " (from the tensors)");
    add_fact(&line, "alpha ", metadata, ALPHA);
    lines += put("Rank", &line);

    const tl_value *stated = find_fact(metadata, TARGETS);
    if (stated && stated->kind == TL_VALUE_ARRAY) {
        modules.count = 0;
        for (size_t i = 0; i < stated->count; i++) {
            tl_text name = stated->items[i].text;
            counter_add(&modules, module_of(name.data, name.data + name.size), 1);
        }
    }
    counter_rank(&modules);
    const char *label = "Modules";
    for (size_t i = 0, wraps = 0; i < modules.count && line.size < sizeof line.text; i++) {
        tl_text name = modules.entries[i].text;
        if (line.size > 0 && line.size + name.size + 2 > VALUE_WIDTH && wraps++ < 2) {
            lines += put(label, &line);
            label = "";
        }
        add_part(&line, "");
        add_text(&line, name);
    }
    free(modules.entries);
    return lines + put(label, &line);
}

static size_t print_schedule(const tl_value *metadata) {
    size_t lines = put_fact("Optimizer", metadata, OPTIMIZER);
    line line = {0};
    add_fact(&line, "", metadata, LEARNING_RATE);
    add_fact(&line, "U-Net ", metadata, UNET_RATE);
    add_fact(&line, "text encoder ", metadata, TEXT_ENCODER_RATE);
    add_fact(&line, "", metadata, SCHEDULER);
    lines += put("Learning rate", &line);
    add_progress(&line, metadata, STEP, STEPS);
    if (line.size > 0)
        add_fact(&line, "batch size ", metadata, BATCH_SIZE);
    lines += put("Steps", &line);
    add_progress(&line, metadata, EPOCH, EPOCHS);
    return lines + put("Epochs", &line);
}

static size_t print_datasets(const tl_value *metadata) {
    line line = {0};
    add_fact(&line, "", metadata, IMAGES);
    add(&line, line.size > 0 ? " with repeats" : "");
    const tl_value *others = find_fact(metadata, REGULARISATION_IMAGES);
    if (others && strcmp(others->text.data, "0") != 0)
        add_fact(&line, "regularisation ", metadata, REGULARISATION_IMAGES);
    size_t lines = put("Images", &line);

    dataset datasets[MOST_DATASETS];
    size_t count = find_datasets(metadata, datasets, MOST_DATASETS);
    for (size_t i = 0; i < count && i < MOST_DATASETS; i++) {
        add_value(&line, datasets[i].images);
        add(&line, datasets[i].images ? " images" : "");
        add(&line, datasets[i].repeats ? " x " : "");
        add_value(&line, datasets[i].repeats);
        add(&line, line.size > 0 ? " in " : "");
        add_text(&line, datasets[i].name);
        add(&line, datasets[i].regularises ? " (regularisation)" : "");
        lines += put(i == 0 ? "Datasets" : "", &line);
    }
    if (count > MOST_DATASETS)
        printf("%*sand %zu more\n", LABEL_WIDTH, "", count - MOST_DATASETS);
    return lines;
}

static size_t print_buckets(const tl_value *metadata) {
    size_t count = 0;
    bucket *buckets = find_buckets(metadata, &count);
    line line = {0};
    for (size_t i = 0; i < count; i++) {
        char text[96];
        bool fits = line.size < VALUE_WIDTH - 30;
        if (fits)
            snprintf(text, sizeof text, "%.0fx%.0f (%.0f)", buckets[i].width, buckets[i].height,
                     buckets[i].count);
        else
            snprintf(text, sizeof text, "and %zu more", count - i);
        add_part(&line, text);
        if (!fits)
            break;
    }
    free(buckets);
    return put("Buckets", &line);
}

/* People copy these, so they may take several lines. */
static size_t print_triggers(const tl_value *metadata) {
    counter triggers = find_triggers(metadata);
    for (size_t i = 0; i < triggers.count && i < MOST_DATASETS; i++) {
        printf("%-*s", LABEL_WIDTH, i == 0 ? "Trigger" : "");
        print_fitted(triggers.entries[i].text, 5 * VALUE_WIDTH);
        putchar('\n');
    }
    free(triggers.entries);
    return triggers.count;
}

static size_t print_tags(const tl_value *metadata) {
    counter tags = find_tags(metadata);
    for (size_t i = 0; i < tags.count && i < MOST_TAGS; i++) {
        double count = tags.entries[i].count;
        printf("%-*s", LABEL_WIDTH, i == 0 ? "Tags" : "");
        print_column(tags.entries[i].text, TAG_WIDTH);
        printf("%6.0f ", count);
        for (int drawn = 0; drawn * tags.entries->count < count * BAR_WIDTH; drawn++)
            fputs("\u2588", stdout);
        putchar('\n');
    }
    if (tags.count > MOST_TAGS)
        printf("%*sand %s more\n", LABEL_WIDTH, "", format_count(tags.count - MOST_TAGS).text);
    free(tags.entries);
    return tags.count;
}

static void print_keys(const tl_value *metadata, size_t most) {
    for (size_t i = 0; i < metadata->count && i < most; i++) {
        line line = {0};
        add_value(&line, &metadata->items[i]);
        fputs(i == 0 ? "\n" : "", stdout);
        print_column(metadata->items[i].key, 32);
        print_fitted((tl_text){line.text, line.size}, LABEL_WIDTH + VALUE_WIDTH - 34);
        putchar('\n');
    }
    if (metadata->count > most)
        printf("and %zu more; --all lists them\n", metadata->count - most);
}

void print_training_screen(const tl_training_entry *entry, bool with_keys) {
    const tl_value *metadata = entry->metadata;
    size_t tensors = tl_model_tensor_count(entry->model);
    print_text(stdout, tl_text_of(entry->path));
    printf(": %s tensor%s, %s metadata key%s\n", format_count(tensors).text, plural(tensors),
           metadata->count ? format_count(metadata->count).text : "no", plural(metadata->count));
    size_t lines = put_fact("Title", metadata, TITLE);
    line base = {0};
    add_fact(&base, "", metadata, ARCHITECTURE);
    add_fact(&base, "", metadata, BASE_MODEL);
    lines += put("Base model", &base);
    print_network(entry->model, metadata);
    lines += print_schedule(metadata);
    lines += print_datasets(metadata);
    lines += put_fact("Resolution", metadata, RESOLUTION);
    lines += print_buckets(metadata);
    lines += print_triggers(metadata);
    lines += put_fact("Comment", metadata, COMMENT);
    lines += print_tags(metadata);
    if (with_keys || lines < 3)
        print_keys(metadata, with_keys ? SIZE_MAX : MOST_KEYS);
}

/* The path comes last, since it alone is never cut. */
static const struct {
    const char *heading;
    int width;
} columns[] = {{"base model", 18}, {"network", 18}, {"rank", 6},
               {"alpha", 5},       {"steps", 8},    {"trigger or top tag", 18}};

void print_training_heading(void) {
    for (size_t i = 0; i < sizeof columns / sizeof *columns; i++)
        print_column(tl_text_of(columns[i].heading), columns[i].width);
    puts("file");
}

static void add_either(line *line, const tl_value *metadata, fact first, fact second) {
    const tl_value *value = find_fact(metadata, first);
    add_value(line, value ? value : find_fact(metadata, second));
}

void print_training_row(const tl_training_entry *entry) {
    const tl_value *metadata = entry->metadata;
    adapter adapter = examine_adapter(entry->model, NULL);
    line cells[sizeof columns / sizeof *columns] = {[1] = network_of(metadata, adapter)};
    add_either(&cells[0], metadata, ARCHITECTURE, BASE_MODEL);
    add_rank(&cells[2], metadata, adapter);
    add_fact(&cells[3], "", metadata, ALPHA);
    add_fact(&cells[4], "", metadata, STEP);
    if (cells[4].size == 0)
        add_fact(&cells[4], "of ", metadata, STEPS);
    counter tags = find_triggers(metadata);
    if (tags.count == 0)
        tags = find_tags(metadata);
    if (tags.count > 0)
        add_text(&cells[5], tags.entries->text);
    free(tags.entries);
    for (size_t i = 0; i < sizeof columns / sizeof *columns; i++)
        print_column(cells[i].size ? (tl_text){cells[i].text, cells[i].size} : tl_text_of("-"),
                     columns[i].width);
    print_text(stdout, tl_text_of(entry->path));
    putchar('\n');
}
