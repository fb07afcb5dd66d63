#include "format/filename.h"

#include <stdlib.h>
#include <strings.h>

#include "base/arithmetic.h"

enum {
    MOST_DIGITS = 9
};

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

static bool take_suffix(tl_text *text, const char *suffix) {
    size_t size = strlen(suffix);
    bool has_it =
        text->size >= size && strncasecmp(text->data + text->size - size, suffix, size) == 0;
    text->size -= has_it ? size : 0;
    return has_it;
}

static tl_text take_digits(tl_text *text) {
    size_t count = 0;
    while (count < text->size && is_digit(text->data[text->size - count - 1]))
        count++;
    text->size -= count;
    return (tl_text){text->data + text->size, count <= MOST_DIGITS ? count : 0};
}

/* Takes the last dot and what follows it. */
static bool take_extension(tl_text *text, tl_text *extension) {
    const char *dot = memrchr(text->data, '.', text->size);
    if (!dot)
        return false;
    *extension = (tl_text){dot + 1, (size_t)(text->data + text->size - dot - 1)};
    text->size = (size_t)(dot - text->data);
    return true;
}

/* Takes "-00001-of-00002" in any widths, and the generation that a save puts before that. */
static bool take_numbering(tl_text *text, tl_filename *name) {
    tl_text rest = *text;
    tl_text total = take_digits(&rest);
    if (total.size == 0 || !(take_suffix(&rest, "-of-") || take_suffix(&rest, "_of_")))
        return false;
    name->digits = take_digits(&rest);
    if (name->digits.size == 0)
        return false;
    name->number = strtol(name->digits.data, NULL, 10);
    name->total = strtol(total.data, NULL, 10);
    rest.size -= rest.size > 0 && strchr("-_.", rest.data[rest.size - 1]);
    *text = rest;
    if (take_digits(&rest).size > 0 && take_suffix(&rest, "-v"))
        *text = rest;
    take_suffix(text, TL_SUFFIX);
    return true;
}

/* After any other stem, a dot may be part of the name, as in "Llama-3.1". */
static void split_stem(tl_text text, tl_filename *name) {
    const char *dot = memchr(text.data, '.', text.size);
    tl_text first = {text.data, dot ? (size_t)(dot - text.data) : 0};
    bool is_known = tl_library_stem(first) || tl_text_equal(first, TL_LITERAL(TL_USUAL_STEM)) ||
                    tl_text_equal(first, TL_LITERAL(TL_MISTRAL_STEM));
    name->stem = is_known ? first : text;
    if (is_known && name->variant.size == 0)
        name->variant = (tl_text){dot + 1, text.size - first.size - 1};
}

static void parse_shard(tl_text *text, tl_filename *name) {
    tl_text shorter = *text;
    tl_text variant;
    if (!take_numbering(text, name) && take_extension(&shorter, &variant) &&
        take_numbering(&shorter, name)) {
        *text = shorter;
        name->variant = variant;
    }
}

/* The text has lost its ".json". */
static bool parse_index(tl_text *text, tl_filename *name) {
    if (take_suffix(text, TL_SUFFIX ".index"))
        return true;
    const char *suffix = take_suffix(text, ".index") ? TL_SUFFIX : TL_SUFFIX ".index";
    return take_extension(text, &name->variant) && take_suffix(text, suffix);
}

tl_filename tl_filename_parse(const char *string) {
    tl_text text = {string, strlen(string)};
    tl_filename name = {.text = string, .role = TL_FILE_SHARD};
    if (string[0] != '.' && take_suffix(&text, TL_SUFFIX))
        parse_shard(&text, &name);
    else if (string[0] != '.' && take_suffix(&text, ".json") && parse_index(&text, &name))
        name.role = TL_FILE_INDEX;
    else
        return (tl_filename){.text = string};
    split_stem(text, &name);
    return name;
}

bool tl_is_same_set(const tl_filename *a, const tl_filename *b) {
    if (a->digits.size == 0 || b->digits.size == 0)
        return strcmp(a->text, b->text) == 0;
    return tl_text_equal((tl_text){a->text, (size_t)(a->digits.data - a->text)},
                         (tl_text){b->text, (size_t)(b->digits.data - b->text)}) &&
           strcmp(a->digits.data + a->digits.size, b->digits.data + b->digits.size) == 0;
}

bool tl_is_copy_variant(tl_text variant) {
    static const char *const starts[] = {"fp",    "bf16",   "f16",     "f32",
                                         "float", "bfloat", "non_ema", "no_ema"};
    for (size_t i = 0; i < TL_COUNT_OF(starts); i++) {
        if (tl_text_starts_with(variant, (tl_text){starts[i], strlen(starts[i])}))
            return true;
    }
    return false;
}

bool tl_is_rank_shard(const char *name) {
    tl_filename parsed = tl_filename_parse(name);
    tl_text stem = parsed.stem;
    return parsed.digits.size > 0 && tl_take_word(&stem, "shard-") &&
           tl_take_number(&stem, &(uint64_t){0}) &&
           tl_text_equal(stem, TL_LITERAL("-" TL_USUAL_STEM));
}

const char *tl_pytorch_name(size_t number) {
    static const char *const names[] = {"pytorch_model.bin", "pytorch_model.bin.index.json",
                                        TL_DIFFUSERS_STEM ".bin",
                                        TL_DIFFUSERS_STEM ".bin.index.json", TL_PEFT_STEM ".bin"};
    return number < TL_COUNT_OF(names) ? names[number] : NULL;
}

/* For model.ckpt.meta, model.onnx.data and pytorch_model.bin.index.json, but not vocab.pt.json. */
static bool is_text_name(const char *name) {
    return (tl_has_suffix(name, ".json") && !strstr(name, ".index.")) ||
           tl_has_suffix(name, ".md") || tl_has_suffix(name, ".txt");
}

bool tl_may_name_other_data(const char *name) {
    static const char *const extensions[] = {".bin", ".pt", ".pth", ".pkl", ".pickle"};
    static const char *const words[] = {"model", "weight",    "ckpt",  "checkpoint", "consolidated",
                                        "lora",  "adapter",   "state", "optim",      "scheduler",
                                        "rank",  "training_", "epoch", "step"};
    bool may = false;
    for (size_t i = 0; i < TL_COUNT_OF(extensions); i++)
        may |= tl_has_suffix(name, extensions[i]);
    for (size_t i = 0; may && i < TL_COUNT_OF(words); i++)
        may = !strcasestr(name, words[i]);
    return may;
}

bool tl_is_weights_name(const char *name) {
    static const char *const extensions[] = {
        "safetensors", "sft",      "bin",    "pt",        "pth",      "ckpt",
        "distcp",      "pkl",      "pickle", "h5",        "hdf5",     "keras",
        "msgpack",     "ot",       "onnx",   "onnx_data", "ort",      "gguf",
        "ggml",        "tflite",   "pb",     "mlmodel",   "mlmodelc", "mlpackage",
        "nemo",        "pdparams", "engine", "pte",       "llamafile"};
    for (const char *dot = strchr(name, '.'); dot && !is_text_name(name);
         dot = strchr(dot + 1, '.')) {
        size_t size = strcspn(dot + 1, ".");
        for (size_t i = 0; i < TL_COUNT_OF(extensions); i++) {
            if (strlen(extensions[i]) == size && strncasecmp(dot + 1, extensions[i], size) == 0)
                return true;
        }
    }
    return strcmp(name, "weights.npz") == 0 || strcmp(name, "model.npz") == 0;
}

const char *tl_library_stem(tl_text stem) {
    static const char *const stems[] = {TL_DIFFUSERS_STEM, TL_PEFT_STEM, TL_LORA_STEM};
    for (size_t i = 0; i < TL_COUNT_OF(stems); i++) {
        if (tl_text_equal(stem, (tl_text){stems[i], strlen(stems[i])}))
            return stems[i];
    }
    return NULL;
}

const char *tl_library_stem_of(const char *name) {
    tl_filename parsed = tl_filename_parse(name);
    return tl_library_stem(parsed.role == TL_FILE_OTHER ? (tl_text){name, strcspn(name, ".")}
                                                        : parsed.stem);
}

bool tl_is_adapter_stem(const char *stem) {
    return stem && (strcmp(stem, TL_PEFT_STEM) == 0 || strcmp(stem, TL_LORA_STEM) == 0);
}
