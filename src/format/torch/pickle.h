/* Python's pickles, of protocols 1 to 5, as inert values. Nothing is imported or called: what would
 * be a call becomes an object that holds the callable and its arguments. */
#ifndef TL_FORMAT_TORCH_PICKLE_H
#define TL_FORMAT_TORCH_PICKLE_H

#include "base/builder.h"
#include "base/text.h"
#include "format/container.h"

/* Values are numbered, and refer to each other by number. They may form cycles. Number 0 is None.
 */
typedef uint32_t tl_pickle_id;

typedef enum tl_pickle_kind {
    TL_PICKLE_NONE,
    TL_PICKLE_BOOL,
    TL_PICKLE_INTEGER,
    TL_PICKLE_FLOAT,
    TL_PICKLE_OMITTED, /* A string or an integer that is too long to keep. */
    /* These have a text. */
    TL_PICKLE_BIG_INTEGER,
    TL_PICKLE_STRING, /* What is not UTF-8 counts as Latin-1. */
    TL_PICKLE_BYTES,  /* The same. */
    TL_PICKLE_GLOBAL, /* "module.name" */
    /* These have children. */
    TL_PICKLE_TUPLE,
    TL_PICKLE_LIST,       /* Or a set. */
    TL_PICKLE_DICT,       /* Keys and values in turn. */
    TL_PICKLE_PERSISTENT, /* One child: the id of something that is stored outside the pickle. */
    TL_PICKLE_OBJECT,
} tl_pickle_kind;

/* The children of an object. */
enum {
    TL_OBJECT_CALLABLE,
    TL_OBJECT_ARGUMENTS,
    TL_OBJECT_STATE,
    TL_OBJECT_CONTENTS, /* A dict or a list of what was put into it, or None. */
    TL_OBJECT_CHILDREN,
};

typedef struct tl_pickle_value {
    uint8_t kind;
    bool is_instance; /* An object that its class's __new__ makes, and no call. */
    uint32_t count;   /* Of its children, or the bytes of its text. */
    union {
        int64_t integer;
        double real;
        struct {
            uint32_t first;
            uint32_t capacity;
        };
    };
} tl_pickle_value;

typedef struct tl_pickle_ids {
    tl_pickle_id *items;
    size_t count;
    size_t capacity;
} tl_pickle_ids;

/* It starts zeroed, and may take several pickles. */
typedef struct tl_pickle {
    tl_pickle_value *values;
    size_t count;
    size_t capacity;
    tl_pickle_ids children;
    tl_builder texts; /* Each has a NUL after it. */
    uint64_t read_bytes;
    uint64_t global_bytes;
} tl_pickle;

/* Reads the pickle that starts at `*position` and ends by `end`, and moves the position past it. */
tl_status tl_pickle_read(tl_pickle *pickle, const tl_container_file *file, uint64_t *position,
                         uint64_t end, tl_pickle_id *root, tl_error *error);
void tl_pickle_free(tl_pickle *pickle);

/* The functions below take any value, and give None or nothing where it has no such part. */

static inline tl_pickle_kind tl_pickle_kind_of(const tl_pickle *pickle, tl_pickle_id id) {
    return pickle->values[id].kind;
}

static inline bool tl_pickle_is_sequence(const tl_pickle *pickle, tl_pickle_id id) {
    return pickle->values[id].kind == TL_PICKLE_TUPLE || pickle->values[id].kind == TL_PICKLE_LIST;
}

static inline size_t tl_pickle_count(const tl_pickle *pickle, tl_pickle_id id) {
    return pickle->values[id].kind >= TL_PICKLE_TUPLE ? pickle->values[id].count : 0;
}

static inline tl_pickle_id tl_pickle_child(const tl_pickle *pickle, tl_pickle_id id, size_t at) {
    return at < tl_pickle_count(pickle, id) ? pickle->children.items[pickle->values[id].first + at]
                                            : 0;
}

static inline tl_pickle_id tl_pickle_part(const tl_pickle *pickle, tl_pickle_id object, size_t at) {
    return pickle->values[object].kind == TL_PICKLE_OBJECT ? tl_pickle_child(pickle, object, at)
                                                           : 0;
}

static inline tl_text tl_pickle_text(const tl_pickle *pickle, tl_pickle_id id) {
    const tl_pickle_value *value = &pickle->values[id];
    return value->kind >= TL_PICKLE_BIG_INTEGER && value->kind <= TL_PICKLE_GLOBAL
               ? (tl_text){pickle->texts.data + value->first, value->count}
               : TL_LITERAL("");
}

static inline bool tl_pickle_is_text(const tl_pickle *pickle, tl_pickle_id id, const char *text) {
    return tl_text_equal(tl_pickle_text(pickle, id), (tl_text){text, strlen(text)});
}

/* Returns false unless it is an integer that is not negative. */
static inline bool tl_pickle_unsigned(const tl_pickle *pickle, tl_pickle_id id, uint64_t *number) {
    *number = (uint64_t)pickle->values[id].integer;
    return pickle->values[id].kind == TL_PICKLE_INTEGER && pickle->values[id].integer >= 0;
}

/* Looks among the first keys of a dict, so that no lookup takes long. */
tl_pickle_id tl_pickle_member(const tl_pickle *pickle, tl_pickle_id dict, const char *key);

#endif
