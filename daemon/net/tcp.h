/* The transport that joins two daemons directly. */
#pragma once

#include "daemon/net/transport.h"

int tcp_listen(const Wire__Reach *reach, struct contact *contact, struct error *error);
void tcp_dial(const struct contact *contact, int64_t timeout_ms, link_dialled *done, void *arg);

/* Listens on the first free port of the range; on any port if `first` is 0. */
int tcp_open(uint32_t first, uint32_t last, struct error *error);
/* Listens on a socket that systemd opened. */
void tcp_adopt(int fd);
/* The first port that it listened on; 0 while there is none. */
uint16_t tcp_port(void);
/* One in this range that it listens on, or 0. Each RANKENV_PORTS may have added one. */
uint16_t tcp_port_within(uint32_t first, uint32_t last);
