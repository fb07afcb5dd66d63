/* bare_send FILE CONNECTIONS UNSENT
 *
 * The ceiling for a load over loopback: each connection has a thread that sends its share of the
 * file with sendfile, and one that receives it straight into fresh huge pages. There is no
 * protocol. UNSENT is TCP_NOTSENT_LOWAT, which our server sets; 0 leaves the default. */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench.h"

enum {
    MOST_CONNECTIONS = 128
};

typedef struct share {
    int file;
    int sender;
    int receiver;
    size_t begin;
    size_t end;
    char *memory;
    pthread_t threads[2];
} share;

static void *send_share(void *argument) {
    const share *share = argument;
    for (off_t at = (off_t)share->begin; (size_t)at < share->end;)
        require(sendfile(share->sender, share->file, &at, share->end - (size_t)at) > 0, "sendfile");
    return NULL;
}

static void *receive_share(void *argument) {
    const share *share = argument;
    for (size_t at = share->begin; at < share->end;) {
        ssize_t size = recv(share->receiver, share->memory + at, share->end - at, MSG_WAITALL);
        require(size > 0, "recv");
        at += (size_t)size;
    }
    return NULL;
}

int main(int argc, char **argv) {
    require(argc == 4, "usage: bare_send FILE CONNECTIONS UNSENT");
    size_t count = strtoul(argv[2], NULL, 10);
    require(count > 0 && count <= MOST_CONNECTIONS, "too many connections");
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *place = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int file = open(argv[1], O_RDONLY);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(file >= 0 && bind(listener, place, length) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, place, &length) == 0,
            "open and listen");
    int unsent = (int)strtol(argv[3], NULL, 10);
    setsockopt(listener, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent, sizeof unsent);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    size_t step = (size / count / HUGE_PAGE + 1) * HUGE_PAGE;

    double start = seconds_now();
    char *memory = map_huge_pages(size);
    share shares[MOST_CONNECTIONS];
    for (size_t i = 0; i < count; i++) {
        share *next = &shares[i];
        *next = (share){file, .receiver = socket(AF_INET, SOCK_STREAM, 0), .begin = i * step,
                        .end = (i + 1) * step < size ? (i + 1) * step : size, .memory = memory};
        require(connect(next->receiver, place, length) == 0, "connect");
        next->sender = accept(listener, NULL, NULL);
        require(!pthread_create(&next->threads[0], NULL, send_share, next) &&
                    !pthread_create(&next->threads[1], NULL, receive_share, next),
                "pthread_create");
    }
    for (size_t i = 0; i < 2 * count; i++)
        pthread_join(shares[i / 2].threads[i % 2], NULL);
    printf("{\"seconds\": %.6f}\n", seconds_now() - start);
    return 0;
}
