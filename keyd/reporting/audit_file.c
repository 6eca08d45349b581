#include "reporting/audit_file.h"

#include "reporting/journal.h"
#include "reporting/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static char name[PATH_MAX];
static atomic_bool should_reopen;

/* These are the spool's thread's, since opening and closing can hang as writing can. */
static int file = -1;  /* -1 while a pipe awaits its first reader */
static size_t written; /* of the present line */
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

static bool is_pipe(const char *path)
{
    struct stat facts;

    return stat(path, &facts) == 0 && S_ISFIFO(facts.st_mode);
}

static kw_status open_file(const char *path)
{
    int opened =
        open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);

    if (opened < 0 && !(errno == ENXIO && is_pipe(path)))
        return kw_fail(KW_ERROR_CONFIG, "audit: cannot open %s: %m", path);
    if (file >= 0)
        close(file);
    file = opened;
    return KW_OK;
}

/* A line that a full disk cut short must not spoil the next. */
static kw_delivery write_rest(kw_span line)
{
    ssize_t count = 1;

    if (in_mid_line && written == 0) {
        count = write(file, "\n", 1);
        in_mid_line = count != 1;
    }
    while (count > 0 && written < line.size) {
        count = write(file, line.data + written, line.size - written);
        written += count > 0 ? (size_t)count : 0;
    }
    if (count < 0 && errno == EAGAIN)
        return KW_DELIVERY_BLOCKED;
    in_mid_line |= count <= 0 && written > 0;
    written = 0;
    return count > 0 ? KW_DELIVERY_DONE : KW_DELIVERY_LOST;
}

static kw_delivery deliver(kw_span line, int wait_ms)
{
    if (atomic_exchange(&should_reopen, false)) {
        if (open_file(name) != KW_OK)
            kw_journal_say("warning: %s; still writing to the old file", kw_error_message());
        in_mid_line = (in_mid_line || written > 0) && lseek(file, 0, SEEK_END) != 0;
        written = 0;
    }
    if (line.size == 0)
        return KW_DELIVERY_DONE;
    if (file < 0 && open_file(name) != KW_OK)
        return KW_DELIVERY_LOST;
    kw_delivery outcome = file >= 0 ? write_rest(line) : KW_DELIVERY_BLOCKED;
    if (outcome == KW_DELIVERY_BLOCKED)
        poll(&(struct pollfd){.fd = file, .events = POLLOUT}, 1, wait_ms);
    return outcome;
}

static kw_spool spool = KW_SPOOL(deliver, KW_STAT_AUDIT_LOST);

kw_status kw_audit_open(const char *path)
{
    if (path == NULL)
        return KW_OK;
    snprintf(name, sizeof(name), "%s", path);
    kw_status status = open_file(path);
    if (status == KW_OK && file < 0)
        kw_journal_say("warning: audit: nobody reads the pipe %s yet", path);
    return status == KW_OK ? kw_spool_start(&spool) : status;
}

bool kw_audit_is_on(void)
{
    return spool.is_running;
}

void kw_audit_reopen(void)
{
    if (!kw_audit_is_on())
        return;
    should_reopen = true;
    kw_spool_add(&spool, "");
}

bool kw_audit_append(const char *line)
{
    return kw_spool_add(&spool, line);
}

void kw_audit_drain(void)
{
    size_t left = kw_spool_drain(&spool);

    if (left > 0)
        kw_journal_say("warning: the audit log is stuck, and its last %zu lines are lost", left);
}
