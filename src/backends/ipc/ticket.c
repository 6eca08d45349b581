#include "backends/ipc/ticket.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

kw_ticket *kw_ticket_new(void)
{
    kw_ticket *ticket = malloc(sizeof(*ticket));

    if (ticket == NULL)
        return NULL;
    *ticket = (kw_ticket){
        .references = 1, .bell_users = 1, .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (ticket->bell >= 0)
        return ticket;
    free(ticket);
    return NULL;
}

static void release(kw_ticket *ticket)
{
    if (--ticket->references > 0)
        return;
    kw_buffer_free(&ticket->reply);
    free(ticket);
}

static void release_bell(kw_ticket *ticket)
{
    if (--ticket->bell_users == 0)
        close(ticket->bell);
}

static void ring(kw_ticket *ticket)
{
    unsigned job_alone = 1;

    if (!atomic_compare_exchange_strong(&ticket->bell_users, &job_alone, 2))
        return;
    eventfd_write(ticket->bell, 1);
    release_bell(ticket);
}

void kw_ticket_give_up(kw_ticket *ticket)
{
    if (ticket == NULL)
        return;
    release_bell(ticket);
    release(ticket);
}

void kw_ticket_hold(kw_ticket *ticket)
{
    ticket->references++;
}

bool kw_ticket_is_abandoned(const kw_ticket *ticket)
{
    return ticket->references == 1;
}

void kw_ticket_settle(kw_ticket *ticket, const kw_message *reply)
{
    if (reply != NULL)
        kw_message_write(reply, &ticket->reply);
    if (ticket->reply.failed)
        kw_buffer_free(&ticket->reply);
    /* Before the release, so that the bell never rings for a job that has moved on. */
    ring(ticket);
    release(ticket);
}

bool kw_ticket_is_settled(const kw_ticket *ticket)
{
    return ticket->references == 1;
}

kw_buffer kw_ticket_collect(kw_ticket *ticket)
{
    kw_buffer reply = ticket->reply;
    eventfd_t rings = 0;

    eventfd_read(ticket->bell, &rings);
    ticket->reply = (kw_buffer){0};
    return reply;
}
