#include "training/facts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "output.h"

/* A slash leads into an object, or into the first element of an array. */
static const char *const paths[][6] = {
    [TITLE] = {"modelspec.title", "ss_output_name", "name"},
    [BASE_MODEL] = {"ss_sd_model_name", "ot_config/base_model_name",
                    "lora_adapter_metadata/base_model_name_or_path", "base_model"},
    [ARCHITECTURE] = {"ss_base_model_version", "modelspec.architecture", "ot_config/model_type"},
    [NETWORK] = {"ss_network_module", "ot_config/peft_type"},
    [ALGORITHM] = {"ss_network_args/algo"},
    [RANK] = {"ss_network_dim", "ot_config/lora_rank", "lora_adapter_metadata/r",
              "lora_adapter_metadata/transformer.r", "lora_adapter_metadata/unet.r"},
    [ALPHA] = {"ss_network_alpha", "ot_config/lora_alpha", "lora_adapter_metadata/lora_alpha",
               "lora_adapter_metadata/transformer.lora_alpha",
               "lora_adapter_metadata/unet.lora_alpha"},
    [TARGETS] = {"lora_adapter_metadata/target_modules",
                 "lora_adapter_metadata/transformer.target_modules",
                 "lora_adapter_metadata/unet.target_modules"},
    [OPTIMIZER] = {"ss_optimizer", "ot_config/optimizer/optimizer"},
    [LEARNING_RATE] = {"ss_learning_rate", "ot_config/learning_rate"},
    [UNET_RATE] = {"ss_unet_lr", "ot_config/unet/learning_rate"},
    [TEXT_ENCODER_RATE] = {"ss_text_encoder_lr", "ot_config/text_encoder/learning_rate"},
    [SCHEDULER] = {"ss_lr_scheduler", "ot_config/learning_rate_scheduler"},
    [STEP] = {"ss_steps", "training_info/step"},
    [STEPS] = {"ss_max_train_steps"},
    [EPOCH] = {"ss_epoch", "training_info/epoch"},
    [EPOCHS] = {"ss_num_epochs", "ot_config/epochs"},
    [BATCH_SIZE] = {"ss_batch_size_per_device", "ss_datasets/batch_size_per_device",
                    "ss_batch_size_per_gpu", "ot_config/batch_size"},
    [IMAGES] = {"ss_num_train_images"},
    [REGULARISATION_IMAGES] = {"ss_num_reg_images"},
    [RESOLUTION] = {"ss_resolution", "ss_datasets/resolution", "modelspec.resolution",
                    "ot_config/resolution"},
    [TRIGGER] = {"modelspec.trigger_phrase", "trigger_word"},
    [COMMENT] = {"ss_training_comment", "modelspec.description"},
};

static const tl_value *follow(const tl_value *value, const char *path) {
    for (char key[64]; value && *path; path += strspn(path, "/")) {
        size_t size = strcspn(path, "/");
        snprintf(key, sizeof key, "%.*s", (int)size, path);
        value = tl_value_find(value->kind == TL_VALUE_ARRAY ? value->items : value, key);
        path += size;
    }
    bool is_silent = !value || value->kind == TL_VALUE_NULL || value->text.size + value->count == 0;
    return is_silent ? NULL : value;
}

static bool says(const tl_value *object, const char *path, const char *text) {
    const tl_value *value = follow(object, path);
    return value && strcmp(value->text.data, text) == 0;
}

/* OneTrainer stores all its settings, those for a LoRA too, whatever it has trained. */
static bool applies(const tl_value *metadata, fact fact, const char *path) {
    static const char method[] = "ot_config/training_method";
    return (fact != NETWORK && fact != RANK && fact != ALPHA) || strncmp(path, "ot_", 3) != 0 ||
           !follow(metadata, method) || says(metadata, method, "LORA");
}

const tl_value *find_fact(const tl_value *metadata, fact fact) {
    const tl_value *found = NULL;
    for (const char *const *path = paths[fact]; *path && !found; path++)
        found = applies(metadata, fact, *path) ? follow(metadata, *path) : NULL;
    return found;
}

/* With these two, a loop needs no care for what is missing or of the wrong kind. */

static const tl_value *first_in(const tl_value *container) {
    return container ? container->items : NULL;
}

static const tl_value *next_in(const tl_value *container, const tl_value *item) {
    return item + 1 < container->items + container->count ? item + 1 : NULL;
}

#define FOR_EACH(item, container)                                                                  \
    for (const tl_value *item##_holder = (container), *(item) = first_in(item##_holder); (item);   \
         (item) = next_in(item##_holder, (item)))

static double count_in(const tl_value *value) {
    double number = value && value->kind != TL_VALUE_NULL ? strtod(value->text.data, NULL) : 0;
    return isfinite(number) && number > 0 ? fmin(number, 1e15) : 0;
}

static void add_dataset(dataset found, dataset *datasets, size_t capacity, size_t *count) {
    if (*count < capacity)
        datasets[*count] = found;
    ++*count;
}

size_t find_datasets(const tl_value *metadata, dataset *datasets, size_t capacity) {
    size_t count = 0;
    for (int regularises = 0; regularises <= 1; regularises++) {
        FOR_EACH (folder, follow(metadata, regularises ? "ss_reg_dataset_dirs" : "ss_dataset_dirs"))
            add_dataset((dataset){folder->key, follow(folder, "img_count"),
                                  follow(folder, "n_repeats"), regularises},
                        datasets, capacity, &count);
    }
    FOR_EACH (set, count == 0 ? follow(metadata, "ss_datasets") : NULL) {
        FOR_EACH (subset, follow(set, "subsets")) {
            const tl_value *name = follow(subset, "image_dir");
            add_dataset((dataset){name ? name->text : tl_text_of("unnamed"),
                                  follow(subset, "img_count"), follow(subset, "num_repeats"),
                                  says(subset, "is_reg", "true")},
                        datasets, capacity, &count);
        }
    }
    FOR_EACH (concept, count == 0 ? follow(metadata, "ot_config/concepts") : NULL) {
        const tl_value *name = follow(concept, "path");
        if (name && !says(concept, "enabled", "false"))
            add_dataset((dataset){.name = name->text}, datasets, capacity, &count);
    }
    return count;
}

/* `buckets` is NULL to count them. */
static size_t add_buckets(const tl_value *listed, bucket *buckets, size_t count) {
    FOR_EACH (entry, listed) {
        const tl_value *size = follow(entry, "resolution");
        if (size && size->count == 2 && buckets)
            buckets[count] = (bucket){count_in(&size->items[0]), count_in(&size->items[1]),
                                      count_in(follow(entry, "count"))};
        count += size && size->count == 2;
    }
    return count;
}

static size_t gather_buckets(const tl_value *metadata, bucket *buckets) {
    size_t count = add_buckets(follow(metadata, "ss_bucket_info/buckets"), buckets, 0);
    FOR_EACH (set, count == 0 ? follow(metadata, "ss_datasets") : NULL)
        count = add_buckets(follow(set, "bucket_info/buckets"), buckets, count);
    return count;
}

static int compare_sizes(const void *left, const void *right) {
    const bucket *a = left;
    const bucket *b = right;
    double order = a->width != b->width ? a->width - b->width : a->height - b->height;
    return (order > 0) - (order < 0);
}

static int compare_counts(const void *left, const void *right) {
    double order = ((const bucket *)right)->count - ((const bucket *)left)->count;
    return order == 0 ? compare_sizes(left, right) : order > 0 ? 1 : -1;
}

bucket *find_buckets(const tl_value *metadata, size_t *count) {
    bucket *buckets = allocate(gather_buckets(metadata, NULL), sizeof *buckets);
    size_t all = gather_buckets(metadata, buckets);
    qsort(buckets, all, sizeof *buckets, compare_sizes);
    *count = 0;
    for (size_t i = 0; i < all; i++) {
        if (*count > 0 && compare_sizes(&buckets[*count - 1], &buckets[i]) == 0)
            buckets[*count - 1].count += buckets[i].count;
        else
            buckets[(*count)++] = buckets[i];
    }
    qsort(buckets, *count, sizeof *buckets, compare_counts);
    return buckets;
}

static void add_tags(counter *tags, const tl_value *frequencies) {
    FOR_EACH (folder, frequencies) {
        FOR_EACH (tag, folder)
            counter_add(tags, tag->key, count_in(tag));
    }
}

counter find_tags(const tl_value *metadata) {
    counter tags = {0};
    add_tags(&tags, follow(metadata, "ss_tag_frequency"));
    FOR_EACH (set, tags.count == 0 ? follow(metadata, "ss_datasets") : NULL)
        add_tags(&tags, follow(set, "tag_frequency"));
    counter_rank(&tags);
    return tags;
}

counter find_triggers(const tl_value *metadata) {
    counter triggers = {0};
    const tl_value *stated = find_fact(metadata, TRIGGER);
    if (stated)
        counter_add(&triggers, stated->text, 1);
    FOR_EACH (phrase, stated)
        counter_add(&triggers, phrase->text, 1);
    FOR_EACH (set, stated ? NULL : follow(metadata, "ss_datasets")) {
        FOR_EACH (subset, follow(set, "subsets")) {
            const tl_value *tokens = follow(subset, "class_tokens");
            if (tokens && !says(subset, "is_reg", "true"))
                counter_add(&triggers, tokens->text, count_in(follow(subset, "img_count")));
        }
    }
    counter_rank(&triggers);
    return triggers;
}
