#include "fold.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "output.h"

enum {
    MOST_DIGITS = 9,
    MOST_NUMBERS = 8, /* In one name. Those after them count as text. */
    MOST_RANGES = 4,  /* Shown for one number. */
    LONGEST_RANGES = (MOST_RANGES + 1) * (2 * MOST_DIGITS + 8),
};

/* Walks over a name's tokens: each is a layer's number, or else one byte. */
typedef struct scanner {
    tl_text name;
    size_t at;
    size_t numbers;
} scanner;

/* Numbers sort after all bytes, and the end before them. */
enum {
    END = -1,
    FIRST_NUMBER = 256
};

static bool is_separator(tl_text name, size_t at) {
    return at >= name.size || (name.data[at] != '\0' && strchr("._/-:", name.data[at]));
}

/* A number stands between separators and has no leading zero, so the 1 of "fc1" is none. */
static int64_t next_token(scanner *scanner) {
    tl_text name = scanner->name;
    if (scanner->at == name.size)
        return END;
    const char *start = name.data + scanner->at;
    size_t digits = is_separator(name, scanner->at - 1) ? strspn(start, "0123456789") : 0;
    if (digits == 0 || digits > MOST_DIGITS || (digits > 1 && *start == '0') ||
        !is_separator(name, scanner->at + digits) || scanner->numbers == MOST_NUMBERS)
        return (unsigned char)name.data[scanner->at++];
    scanner->at += digits;
    scanner->numbers++;
    return FIRST_NUMBER + strtol(start, NULL, 10);
}

static int compare(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int compare_names(tl_text left, tl_text right, bool numbers_count) {
    scanner a = {.name = left};
    scanner b = {.name = right};
    for (;;) {
        int64_t x = next_token(&a);
        int64_t y = next_token(&b);
        if (x == END || (x != y && (numbers_count || x < FIRST_NUMBER || y < FIRST_NUMBER)))
            return compare(x, y);
    }
}

/* Zero for tensors that may share a fold. */
static int compare_kinds(const tl_tensor_info *a, const tl_tensor_info *b) {
    if (a->dtype != b->dtype)
        return compare(a->dtype, b->dtype);
    if (a->rank != b->rank)
        return compare((int64_t)a->rank, (int64_t)b->rank);
    int order = memcmp(a->shape, b->shape, a->rank * sizeof *a->shape);
    return order ? order : compare_names(a->name, b->name, false);
}

static int compare_tensors(const void *left, const void *right) {
    const tl_tensor_info *a = *(const tl_tensor_info *const *)left;
    const tl_tensor_info *b = *(const tl_tensor_info *const *)right;
    int order = compare_kinds(a, b);
    return order ? order : compare_names(a->name, b->name, true);
}

static int compare_folds(const void *left, const void *right) {
    return compare_names(((const fold *)left)->members[0]->name,
                         ((const fold *)right)->members[0]->name, true);
}

folding fold_tensors(const tl_model *model, bool separately) {
    size_t count = tl_model_tensor_count(model);
    folding folding = {.folds = allocate(count, sizeof(fold)),
                       .tensors = allocate(count, sizeof(const tl_tensor_info *))};
    for (size_t i = 0; i < count; i++)
        folding.tensors[i] = tl_model_tensor(model, i);
    if (!separately)
        qsort(folding.tensors, count, sizeof(const tl_tensor_info *), compare_tensors);
    for (size_t i = 0; i < count; i++) {
        if (separately || i == 0 || compare_kinds(folding.tensors[i - 1], folding.tensors[i]) != 0)
            folding.folds[folding.count++].members = &folding.tensors[i];
        folding.folds[folding.count - 1].count++;
    }
    qsort(folding.folds, folding.count, sizeof(fold), compare_folds);
    return folding;
}

void folding_free(folding *folding) {
    free(folding->folds);
    free(folding->tensors);
}

static int compare_numbers(const void *left, const void *right) {
    return compare(*(const int64_t *)left, *(const int64_t *)right);
}

/* Fills in the values that the members have for their nth number, sorted. */
static void collect_numbers(const fold *fold, size_t nth, int64_t *numbers) {
    for (size_t i = 0; i < fold->count; i++) {
        scanner scanner = {.name = fold->members[i]->name};
        while (scanner.numbers < nth)
            numbers[i] = next_token(&scanner) - FIRST_NUMBER;
    }
    qsort(numbers, fold->count, sizeof *numbers, compare_numbers);
}

/* Writes "3", "{0..11}" or "{0,2,4,6,...,30}", and returns the end. */
static char *write_ranges(char *output, const int64_t *numbers, size_t count) {
    if (numbers[0] == numbers[count - 1])
        return output + sprintf(output, "%" PRId64, numbers[0]);
    size_t ranges = 0;
    for (size_t first = 0, last = 0; first < count; first = ++last, ranges++) {
        while (last + 1 < count && numbers[last + 1] <= numbers[last] + 1)
            last++;
        if (ranges >= MOST_RANGES && last + 1 < count)
            continue;
        const char *before = ranges == 0 ? "{" : ranges > MOST_RANGES ? ",...," : ",";
        output += sprintf(output, "%s%" PRId64, before, numbers[first]);
        if (numbers[last] > numbers[first])
            output += sprintf(output, "..%" PRId64, numbers[last]);
    }
    return stpcpy(output, "}");
}

tl_text fold_name(const fold *fold, char **storage) {
    scanner scanner = {.name = fold->members[0]->name};
    int64_t *numbers = allocate(fold->count, sizeof *numbers);
    char *end = *storage = allocate(scanner.name.size + (size_t)MOST_NUMBERS * LONGEST_RANGES, 1);
    for (int64_t token = 0; (token = next_token(&scanner)) != END;) {
        if (token < FIRST_NUMBER) {
            *end++ = (char)token;
        } else {
            collect_numbers(fold, scanner.numbers, numbers);
            end = write_ranges(end, numbers, fold->count);
        }
    }
    free(numbers);
    return (tl_text){*storage, (size_t)(end - *storage)};
}
