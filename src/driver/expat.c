#include "driver/expat.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/builder.h"
#include "base/error.h"

static struct { TL_EXPAT_FUNCTIONS(TL_DECLARE_FUNCTION) } expat;
static tl_error failure;

static void start(void) {
    static const char *const files[] = {"libexpat.so.1", NULL};
    static const char *const symbols[] = {TL_EXPAT_FUNCTIONS(TL_NAME_SYMBOL) NULL};
    tl_library_bind(files, symbols, &expat,
                    "listing a bucket or saving to one needs the package libexpat1", &failure);
}

tl_status tl_expat_start(tl_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return failure.status == TL_OK ? TL_OK : tl_fail_as(error, &failure);
}

typedef struct walk {
    tl_document_visitor visit;
    void *context;
    char path[TL_LONGEST_DOCUMENT_PATH + 1];
    size_t skipped; /* How deep it is below the last element whose path fits. */
    tl_builder text;
} walk;

static void enter(void *context, const char *name, const char **attributes) {
    (void)attributes;
    walk *walk = context;
    size_t size = strlen(walk->path);
    walk->text.size = 0;
    if (walk->skipped > 0 || size + 1 + strlen(name) > TL_LONGEST_DOCUMENT_PATH) {
        walk->skipped++;
        return;
    }
    walk->path[size] = '/';
    memcpy(walk->path + size + 1, name, strlen(name) + 1);
}

static void leave(void *context, const char *name) {
    walk *walk = context;
    if (walk->skipped > 0) {
        walk->skipped--;
        return;
    }
    walk->visit(walk->context, walk->path, tl_built(&walk->text));
    walk->path[strlen(walk->path) - strlen(name) - 1] = '\0';
    walk->text.size = 0;
}

static void add_text(void *context, const char *text, int size) {
    tl_build(&((walk *)context)->text, (tl_text){text, (size_t)size});
}

tl_status tl_xml_walk(tl_text text, tl_document_visitor visit, void *context, tl_error *error) {
    tl_status status = tl_expat_start(error);
    if (status != TL_OK)
        return status;
    tl_xml_parser *parser = expat.create(NULL);
    if (!parser)
        return tl_fail_memory(error);
    walk walk = {visit, .context = context};
    expat.set_context(parser, &walk);
    expat.on_elements(parser, enter, leave);
    expat.on_text(parser, add_text);
    text = tl_trim(text); /* S3 sends spaces while it works on an answer. */
    bool is_xml = text.size <= INT_MAX && expat.parse(parser, text.data, (int)text.size, true);
    expat.destroy(parser);
    free(walk.text.data);
    if (walk.text.has_failed)
        return tl_fail_memory(error);
    return is_xml ? TL_OK : TL_FAIL(error, TL_ERROR_FORMAT, "the server's answer is not XML");
}
