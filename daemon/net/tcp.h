/* The transport that joins two daemons directly, by TCP. */
#pragma once

#include "daemon/net/transport.h"

/* These two are as struct transport describes. */
int tcp_listen(const Wire__Reach *reach, struct contact *contact, struct error *error);
void tcp_dial(const struct contact *contact, int64_t timeout_ms, link_dial_callback *done,
              void *arg);

/* Listens on the first free port of the range, or on any port if `first` is 0. Returns 0 or -1. */
int tcp_open(uint32_t first, uint32_t last, struct error *error);
/* Takes a listening socket, such as one that systemd opened, and accepts links on it. */
void tcp_adopt(int fd);
/* Returns the first port that this daemon listened on, or 0 while there is none. */
uint16_t tcp_port(void);
/* Returns a port in this range that it listens on, or 0. Each RANKENV_PORTS may have added one. */
uint16_t tcp_port_within(uint32_t first, uint32_t last);
