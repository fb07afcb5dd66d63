#include "net/page.h"

#include <stdlib.h>

#include "base/error.h"
#include "driver/expat.h"

typedef struct page {
    const tl_page_request *request;
    bool is_encoded;
    tl_file_list *list;
    tl_builder *marker;
    tl_builder name; /* These two are of the entry so far. */
    tl_listed_file file;
} page;

static bool contains(tl_text text, const char *part) {
    return part && memmem(text.data, text.size, part, strlen(part));
}

static bool is_at(const char *path, const char *wanted) {
    return wanted && strcmp(path, wanted) == 0;
}

/* S3 encodes a space as a plus sign. */
static void set_name(page *page, tl_text name) {
    tl_builder spelt = {0};
    for (size_t i = 0; page->is_encoded && i < name.size; i++)
        tl_build(&spelt, (tl_text){name.data[i] == '+' ? " " : &name.data[i], 1});
    page->name.size = 0;
    if (page->is_encoded)
        tl_build_decoded(&page->name, tl_built(&spelt));
    else
        tl_build(&page->name, name);
    page->list->has_failed |= spelt.has_failed || page->name.has_failed;
    free(spelt.data);
}

static void add_entry(page *page) {
    tl_text name = tl_built(&page->name);
    if (tl_take_word(&name, page->request->prefix))
        tl_file_list_add(page->list, name, page->file);
    page->name.size = 0;
    page->file = (tl_listed_file){0};
}

static void read_field(page *page, const char *field, tl_text value) {
    const tl_listing_format *format = page->request->format;
    tl_listed_file *file = &page->file;
    if (is_at(field, format->name))
        set_name(page, value);
    else if (is_at(field, format->size))
        tl_take_number(&value, &file->size);
    else if (is_at(field, format->generation))
        tl_take_number(&value, &file->generation);
    else if (is_at(field, format->type))
        file->is_folder = tl_text_equal(value, TL_LITERAL("directory"));
    else if (is_at(field, format->modified))
        file->modified = tl_parse_time(value);
    else if (is_at(field, format->sha256) &&
             !(tl_copy_text(file->sha256, sizeof file->sha256, value) &&
               tl_is_hex(file->sha256, TL_SHA256_DIGITS)))
        file->sha256[0] = '\0';
}

static void visit(void *context, const char *path, tl_text value) {
    page *page = context;
    const tl_listing_format *format = page->request->format;
    value = value.data ? value : TL_LITERAL("");
    if (is_at(path, format->file)) {
        add_entry(page);
    } else if (is_at(path, format->folder)) {
        set_name(page, value);
        page->file.is_folder = true;
        add_entry(page);
    } else if (is_at(path, format->marker)) {
        tl_build(page->marker, value);
    } else if (strncmp(path, format->file, strlen(format->file)) == 0) {
        read_field(page, path + strlen(format->file), value);
    }
}

/* The pages of nginx, Apache and Python link to each name, percent-encoded. Their other links have
 * a query, a scheme or a leading slash or dot. */
static void read_links(tl_text text, tl_file_list *list) {
    static const char start[] = "href=\"";
    const char *end = text.data + text.size;
    for (const char *at = text.data; (at = memmem(at, (size_t)(end - at), start, strlen(start)));) {
        at += strlen(start);
        const char *quote = memchr(at, '"', (size_t)(end - at));
        tl_text link = {at, quote ? (size_t)(quote - at) : 0};
        if (contains(link, "?") || contains(link, ":") || contains(link, "#"))
            continue;
        tl_take_word(&link, "./");
        tl_builder name = {0};
        tl_build_decoded(&name, link);
        tl_file_list_add(list, tl_built(&name), (tl_listed_file){0});
        list->has_failed |= name.has_failed;
        free(name.data);
    }
}

tl_status tl_page_read(const tl_page_request *request, char *text, size_t size, tl_file_list *list,
                       tl_builder *marker, tl_error *error) {
    const tl_listing_format *format = request->format;
    tl_text whole = {text, size};
    page page = {request, contains(whole, format->encoding), list, .marker = marker};
    tl_status status = TL_OK;
    if (format->is_xml)
        status = tl_xml_walk(whole, visit, &page, error);
    else if (tl_text_starts_with(tl_trim(whole), TL_LITERAL("<")) &&
             (contains(whole, "<title>Index of ") ||
              contains(whole, "<title>Directory listing for ")))
        read_links(whole, list);
    else if (!tl_json_walk(text, size, visit, &page))
        status = TL_FAIL(error, TL_ERROR_FORMAT, "the server's answer is no listing");
    free(page.name.data);
    return status == TL_OK && (list->has_failed || marker->has_failed) ? tl_fail_memory(error)
                                                                       : status;
}
