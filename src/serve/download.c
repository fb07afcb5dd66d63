#include "serve/download.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "os/system.h"

static bool has_stalled(const tl_download *download, int socket, uint64_t timeout) {
    struct tcp_info info = {0};
    return tl_sys_now() - download->started_at > timeout &&
           getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
           info.tcpi_last_data_sent * (TL_SECOND / 1000) > timeout;
}

bool tl_download_has_failed(const tl_download *download, int socket, uint64_t timeout) {
    return download->file.descriptor >= 0 &&
           (tl_file_check(&download->file, NULL) == TL_ERROR_CHANGED ||
            has_stalled(download, socket, timeout));
}
