/* The doctor's findings on other machines: the libraries, an RDMA device, and one URL. */
#include "tools/doctor/network.h"

#include <sys/resource.h>

#include "driver/expat.h"
#include "driver/microhttpd.h"
#include "model/model.h"
#include "net/rdma/client.h"
#include "source/url.h"

static void examine_libraries(const tl_finding_log *findings) {
    const tl_curl *curl = NULL;
    const tl_mhd *mhd = NULL;
    tl_error error;
    if (tl_curl_start(&curl, &error) == TL_OK)
        tl_add_finding(findings, "http", TL_VERDICT_GOOD, NULL, "libcurl %s reads URLs",
                       curl->version(0)->text);
    else
        tl_add_finding(findings, "http", TL_VERDICT_UNAVAILABLE, NULL, "%s", error.message);
    if (tl_expat_start(&error) == TL_OK)
        tl_add_finding(findings, "buckets", TL_VERDICT_GOOD, NULL, "Expat reads their listings");
    else
        tl_add_finding(findings, "buckets", TL_VERDICT_UNAVAILABLE, NULL, "%s", error.message);
    if (tl_mhd_start(&mhd, &error) == TL_OK)
        tl_add_finding(findings, "serve", TL_VERDICT_GOOD, NULL, "libmicrohttpd is there");
    else
        tl_add_finding(findings, "serve", TL_VERDICT_UNAVAILABLE, NULL, "%s", error.message);
}

static void examine_rdma(const tl_finding_log *findings) {
    tl_rdma_device *card = NULL;
    struct rlimit limit = {0};
    const char *refusal = tl_rdma_device_open(&card);
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (refusal)
        tl_add_finding(findings, "rdma", TL_VERDICT_UNAVAILABLE, NULL, "%s", refusal);
    else if (limit.rlim_cur < (TL_MOST_RDMA_BUFFERS + 4) * TL_RDMA_BUFFER_SIZE)
        tl_add_finding(findings, "rdma", TL_VERDICT_SLOW, "raise ulimit -l to 72 MiB or more",
                       "%s is active, but too little memory may be locked",
                       tl_show_string(tl_rdma_device_name(card)).text);
    else
        tl_add_finding(findings, "rdma", TL_VERDICT_GOOD, NULL, "%s is active",
                       tl_show_string(tl_rdma_device_name(card)).text);
    tl_rdma_device_close(card);
}

static void examine_url(const tl_finding_log *findings, const char *url) {
    tl_model *model = NULL;
    tl_error error;
    if (tl_model_open(url, NULL, &model, &error) != TL_OK)
        tl_add_finding(findings, "model", TL_VERDICT_UNAVAILABLE, NULL, "%s", error.message);
    else if (tl_model_is_local(model))
        tl_add_finding(findings, "model", TL_VERDICT_GOOD, NULL, "it is read from the Hub's cache");
    else if (tl_source_object(model->sources[0])->ignores_ranges)
        tl_add_finding(findings, "model", TL_VERDICT_SLOW,
                       "use a server that takes them, such as nginx",
                       "the server ignores ranges, so one connection has to read it all");
    else
        tl_add_finding(findings, "model", TL_VERDICT_GOOD, NULL, "the server takes ranges%s",
                       tl_object_has_validator(tl_source_object(model->sources[0]))
                           ? ""
                           : ", but sends no ETag or date: only a change of size would show");
    tl_model_close(model);
}

void tl_examine_network(const tl_finding_log *findings, const char *url) {
    examine_libraries(findings);
    examine_rdma(findings);
    if (url)
        examine_url(findings, url);
}
