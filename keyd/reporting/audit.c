#include "reporting/audit.h"

#include "core/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LONGEST_OPERATION 40
#define REFUSALS_PER_SECOND 100

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int file = -1;
static bool in_mid_line;

kw_status kw_audit_check(const char *path)
{
    char folder[PATH_MAX];
    struct stat facts;

    if (path == NULL)
        return KW_OK;
    snprintf(folder, sizeof(folder), "%s", path);
    if (stat(path, &facts) == 0 && S_ISDIR(facts.st_mode))
        errno = EISDIR;
    else if (eaccess(path, W_OK) == 0 || (errno == ENOENT && eaccess(dirname(folder), W_OK) == 0))
        return KW_OK;
    return kw_fail(KW_ERROR_CONFIG, "audit: cannot open %s: %m", path);
}

kw_status kw_audit_open(const char *path)
{
    int opened =
        path != NULL ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0600) : -1;

    if (path != NULL && opened < 0)
        return kw_fail(KW_ERROR_CONFIG, "audit: cannot open %s: %m", path);
    pthread_mutex_lock(&lock);
    if (file >= 0)
        close(file);
    file = opened;
    pthread_mutex_unlock(&lock);
    return KW_OK;
}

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

/* Needs the lock. Anyone can be refused, and that should not be enough to fill the disk. */
static bool may_note_refusal(void)
{
    static int64_t second;
    static unsigned count;
    int64_t now = kw_clock_now() / 1000;

    count = now == second ? count + 1 : 1;
    second = now;
    return count <= REFUSALS_PER_SECOND;
}

/* Needs the lock. A line that a full disk cut short must not spoil the next. */
static bool append(const kw_buffer *line)
{
    if (line->failed || (in_mid_line && write(file, "\n", 1) != 1))
        return false;
    ssize_t count = write(file, line->data, line->size);
    in_mid_line = count > 0 && (size_t)count < line->size;
    return count == (ssize_t)line->size;
}

bool kw_audit_write(const kw_peer *peer, kw_span operation, const kw_fingerprint *key,
                    kw_status status)
{
    char hex[2 * sizeof(*key) + 1];
    kw_buffer line = {0};

    if (file < 0)
        return true;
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

    pthread_mutex_lock(&lock);
    bool written = file < 0 || ((status == KW_OK || may_note_refusal()) && append(&line));
    pthread_mutex_unlock(&lock);
    kw_buffer_free(&line);
    return written;
}
