/* Whatever a server lists, no name that is taken leads out of the folder. A config stays as it is
 * once its dtype is corrected. */
#include "format/config.h"
#include "fuzz.h"
#include "net/page.h"

static void read_page(const uint8_t *data, size_t size, bool is_xml) {
    const tl_listing_format format = {is_xml,         .file = "/a",   .name = "/a",
                                      .size = "/b",   .type = "/c",   .modified = "/b",
                                      .sha256 = "/c", .folder = "/b", .marker = "/c"};
    char *text = padded_copy(data, size);
    tl_file_list list = {0};
    tl_builder marker = {0};
    tl_page_request request = {"http://host/x/", .prefix = is_xml ? "x/" : "", .format = &format};
    tl_page_read(&request, text, size, &list, &marker, NULL);
    tl_file_list_sort(&list);
    for (size_t i = 0; i < list.count; i++) {
        const char *name = list.files[i].name;
        require(name[0] != '\0' && name[0] != '.' && !strchr(name, '/'));
    }
    tl_file_list_free(&list);
    free(marker.data);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_page(data, size, false);
    read_page(data, size, true);
    tl_builder once = {0};
    tl_builder twice = {0};
    tl_build_config(&once, (tl_text){(const char *)data, size}, TL_DTYPE_BF16);
    tl_build_config(&twice, tl_built(&once), TL_DTYPE_BF16);
    require(tl_text_equal(tl_built(&once), tl_built(&twice)));
    free(once.data);
    free(twice.data);
    return 0;
}
