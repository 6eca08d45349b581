/*
 * A paused job's claim to a reply on a connection that it shares with other jobs. Whoever reads the
 * connection next leaves the reply here. The job and the connection may be in different threads.
 */
#pragma once

#include "protocol/message.h"

#include <stdatomic.h>

typedef struct kw_ticket {
    atomic_uint references; /* the job's, and until it is settled the connection's */
    int bell;               /* an eventfd, readable from settling until collecting */
    atomic_uint bell_users; /* the job, and whoever is ringing it */
    kw_buffer reply;
} kw_ticket;

/* With the job's reference. NULL if memory or descriptors have run out. */
kw_ticket *kw_ticket_new(void);

/* Ends the job's use. The bell goes too, since the application may next reuse its number. */
void kw_ticket_give_up(kw_ticket *ticket);

/* For the connection. A NULL reply means that there will be none. */
void kw_ticket_hold(kw_ticket *ticket);
bool kw_ticket_is_abandoned(const kw_ticket *ticket);
void kw_ticket_settle(kw_ticket *ticket, const kw_message *reply);

/* For the job. Collecting gives the reply's bytes, perhaps none, and readies it for another use. */
bool kw_ticket_is_settled(const kw_ticket *ticket);
kw_buffer kw_ticket_collect(kw_ticket *ticket);
