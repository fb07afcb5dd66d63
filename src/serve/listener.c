#include "serve/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "os/system.h"

enum {
    MOST_UNSENT = 1 << 20
};

typedef struct host_port {
    char host[256];
    const char *port;
} host_port;

typedef union address {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} address;

static bool parse_host_port(const char *text, host_port *host_port) {
    const char *colon = strrchr(text, ':');
    if (!colon)
        return false;
    tl_text host = {text, (size_t)(colon - text)};
    if (host.size > 2 && text[0] == '[' && colon[-1] == ']')
        host = (tl_text){text + 1, host.size - 2};
    else if (memchr(host.data, ':', host.size))
        return false;
    tl_text port = tl_text_of(host_port->port = colon + 1);
    uint64_t number = 0;
    snprintf(host_port->host, sizeof host_port->host, "%.*s", (int)host.size, host.data);
    return host.size > 0 && host.size < sizeof host_port->host && tl_take_number(&port, &number) &&
           port.size == 0 && number <= UINT16_MAX;
}

static bool is_loopback(const address *address) {
    return address->any.sa_family == AF_INET6 ? IN6_IS_ADDR_LOOPBACK(&address->six.sin6_addr)
                                              : ntohl(address->four.sin_addr.s_addr) >> 24 == 127;
}

static bool is_wildcard(const address *address) {
    return address->any.sa_family == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&address->six.sin6_addr)
                                              : address->four.sin_addr.s_addr == INADDR_ANY;
}

static void set_authority(tl_listener *listener, const address *bound, host_port *host_port) {
    if (is_wildcard(bound))
        gethostname(host_port->host, sizeof host_port->host - 1);
    bool has_brackets = strchr(host_port->host, ':');
    snprintf(listener->authority, sizeof listener->authority, "%s%s%s:%u", has_brackets ? "[" : "",
             host_port->host, has_brackets ? "]" : "",
             ntohs(bound->any.sa_family == AF_INET6 ? bound->six.sin6_port : bound->four.sin_port));
}

static tl_status resolve(const char *text, const host_port *host_port, address *found,
                         tl_error *error) {
    struct addrinfo *all = NULL;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int result = getaddrinfo(host_port->host, host_port->port, &hints, &all);
    if (result != 0 || !all)
        return TL_FAIL(error, TL_ERROR_NOT_FOUND, "%s: cannot listen: %s",
                       tl_show_string(text).text, gai_strerror(result));
    /* A name may have an IPv6 address on a machine that has no IPv6. */
    const struct addrinfo *chosen = all;
    for (const struct addrinfo *other = all; other; other = other->ai_next)
        chosen = chosen->ai_family != AF_INET && other->ai_family == AF_INET ? other : chosen;
    memcpy(found, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(all);
    return TL_OK;
}

tl_status tl_listener_bind(tl_listener *listener, const char *text, bool may_be_public,
                           tl_error *error) {
    host_port host_port;
    address address = {0};
    if (!parse_host_port(text, &host_port))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "cannot listen on \"%s\": give HOST:PORT, such as 0.0.0.0:8000 or [::1]:0",
                       tl_show_string(text).text);
    tl_status status = resolve(text, &host_port, &address, error);
    if (status != TL_OK)
        return status;
    if (!may_be_public && !is_loopback(&address))
        return TL_FAIL(
            error, TL_ERROR_ARGUMENT,
            "%s: other machines could read the model; set TENSORLIFT_TOKEN, or let anyone "
            "in with --allow-anonymous (the allow_anonymous option)",
            tl_show_string(text).text);
    socklen_t size = address.any.sa_family == AF_INET6 ? sizeof address.six : sizeof address.four;
    int descriptor = listener->descriptor =
        socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptor < 0 ||
        setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(descriptor, &address.any, size) < 0 ||
        getsockname(descriptor, &address.any, &size) < 0)
        return tl_fail_system(error, errno, text, "listen");
    /* Connections inherit it. With less queued ahead of the wire, the sending is done on the
     * connection's thread, not while acknowledgements arrive. */
    setsockopt(descriptor, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){MOST_UNSENT}, sizeof(int));
    set_authority(listener, &address, &host_port);
    return TL_OK;
}
