/* What the C tests share: a scratch folder, files with known contents, and checks. */
#ifndef TESTS_FIXTURE_H
#define TESTS_FIXTURE_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <tensorlift/tensorlift.h>

#include "base/arithmetic.h"
#include "seam.h"

#include <cmocka.h>

/* Each test runs inside an empty folder, and must leave no file open and nothing mapped. */
int enter_scratch(void **state);
int leave_scratch(void **state);
int return_to_scratch(void);
int remove_tree(const char *path);
#define TEST(function) cmocka_unit_test_setup_teardown(function, enter_scratch, leave_scratch)

/* The ways to load. A test for all of them gets its options from options_for(state). */
extern tl_load_options ways[7];
#define TEST_WAY(function, way, name)                                                              \
    { #function " (" name ")", function, enter_scratch, leave_scratch, &ways[way] }
#define TEST_EVERY_WAY(function)                                                                   \
    TEST_WAY(function, 0, "auto"), TEST_WAY(function, 1, "threads, keep"),                         \
        TEST_WAY(function, 2, "threads, bypass"), TEST_WAY(function, 3, "uring, keep"),            \
        TEST_WAY(function, 4, "uring, bypass"), TEST_WAY(function, 5, "map"),                      \
        TEST_WAY(function, 6, "cufile")

/* These skip the test when the machine lacks what it needs. */
tl_load_options options_for(void **state);
void need_uring(void);
void need_disk(void);
void need_real_kernel(void);
void need_plain_build(void); /* Sanitizers distort the use of memory. */

#define HOST ((tl_device){TL_DEVICE_CPU, 0})

typedef struct spec {
    const char *name; /* NULL ends a list. */
    tl_dtype dtype;
    size_t rank;
    uint64_t shape[4];
} spec;

#define BYTES(name, size)                                                                          \
    {                                                                                              \
        (name), TL_DTYPE_U8, 1, {                                                                  \
            (size)                                                                                 \
        }                                                                                          \
    }

void write_file(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *text);

/* Writes the tensors in the order given. The data starts `skew` bytes into a page. */
void write_model(const char *path, const spec *tensors, size_t skew);

/* Writes `count` U8 tensors of `size` bytes, named `prefix` and a number. */
void write_many(const char *path, const char *prefix, size_t count, size_t size, size_t skew);

/* The byte that those files have at `offset` in the tensor of that name. */
unsigned char byte_of(tl_text name, uint64_t offset);
bool has_right_bytes(const tl_tensor *tensor);

tl_model *open_model(const char *path);
tl_tensors *load(const char *path, const tl_load_options *options);

/* Loads, checks every byte, and returns the report. */
tl_report load_and_check(const char *path, const tl_load_options *options);

/* Drops a range from the page cache. A size of 0 means all the rest. */
void evict(const char *path, uint64_t offset, uint64_t size);
uint64_t cached_bytes(const char *path);

/* Resident bytes in a range that may be partly unmapped. */
size_t resident_bytes(void *start, size_t size);

uint64_t random_below(uint64_t *state, uint64_t limit);

extern tl_error error;

void check_status(tl_status status, tl_status expected, const char *words, const char *file,
                  int line);
void check_contains(const char *text, const char *words, const char *file, int line);

/* The call passes `&error`. */
#define assert_ok(call) check_status((call), TL_OK, "", __FILE__, __LINE__)
#define assert_fails(call, status, words)                                                          \
    check_status((call), (status), (words), __FILE__, __LINE__)
#define assert_contains(text, words) check_contains((text), (words), __FILE__, __LINE__)

#endif
