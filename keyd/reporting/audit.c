#include "reporting/audit.h"

#include "reporting/stats.h"

#include "core/base/clock.h"

#include <pthread.h>
#include <string.h>
#include <time.h>

#define LONGEST_OPERATION 40
#define REFUSALS_PER_SECOND 100
#define BUDGETS 64

typedef struct budget {
    char name[KW_USER_TEXT_SIZE];
    unsigned spent;
} budget;

/* The line is ASCII whatever a client sent: every other byte becomes the code point of its value.
 */
static void add_text(kw_buffer *line, const char *name, kw_span text)
{
    kw_buffer_format(line, ", \"%s\": \"", name);
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\')
            kw_buffer_format(line, "\\u%04x", byte);
        else
            kw_buffer_append(line, (kw_span){&byte, 1});
    }
    kw_buffer_format(line, "\"");
}

static void add_time(kw_buffer *line)
{
    char text[32] = "";
    struct timespec now;
    struct tm parts;

    clock_gettime(CLOCK_REALTIME, &now);
    if (gmtime_r(&now.tv_sec, &parts) != NULL)
        strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", &parts);
    kw_buffer_format(line, "{\"time\": \"%s.%03ldZ\"", text, now.tv_nsec / 1000000);
}

/*
 * Anyone can be refused, and that should be enough neither to fill the disk nor to hide another
 * user's refusals. Those who find every budget of this second taken share the last.
 */
static bool may_note_refusal(const kw_peer *peer)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static budget budgets[BUDGETS];
    static size_t taken;
    static int64_t second;
    size_t own = 0;

    pthread_mutex_lock(&lock);
    int64_t now = kw_clock_now() / 1000;
    taken = now == second ? taken : 0;
    second = now;
    while (own < taken && own < BUDGETS - 1 && strcmp(budgets[own].name, peer->name) != 0)
        own++;
    if (own == taken) {
        memcpy(budgets[own].name, peer->name, sizeof(peer->name));
        budgets[taken++].spent = 0;
    }
    bool may = budgets[own].spent++ < REFUSALS_PER_SECOND;
    pthread_mutex_unlock(&lock);
    return may;
}

static bool lose(void)
{
    kw_stats_add(KW_STAT_AUDIT_LOST, 1);
    return false;
}

bool kw_audit_write(const kw_peer *peer, kw_span operation, const kw_fingerprint *key,
                    kw_status status)
{
    char hex[2 * sizeof(*key) + 1];
    kw_buffer line = {0};

    if (!kw_audit_is_on())
        return true;
    if (status != KW_OK && !may_note_refusal(peer))
        return lose();
    add_time(&line);
    add_text(&line, peer->remote ? "certificate" : "user", kw_span_of_text(peer->name));
    if (!peer->remote)
        kw_buffer_format(&line, ", \"uid\": %u, \"pid\": %d", peer->credentials.uid,
                         peer->credentials.pid);
    if (operation.size > LONGEST_OPERATION)
        operation.size = LONGEST_OPERATION;
    add_text(&line, "operation", operation);
    if (key != NULL)
        kw_buffer_format(&line, ", \"key\": \"sha256:%s\"",
                         kw_span_hex((kw_span){key->bytes, sizeof(*key)}, hex, sizeof(hex)));
    add_text(&line, "result", kw_span_of_text(kw_status_name(status)));
    if (status != KW_OK)
        add_text(&line, "reason", kw_span_of_text(kw_error_message()));
    kw_buffer_format(&line, "}\n");
    kw_buffer_append(&line, (kw_span){(const uint8_t *)"", 1});

    bool written = line.failed ? lose() : kw_audit_append((const char *)line.data);
    kw_buffer_free(&line);
    return written;
}
