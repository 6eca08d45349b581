#include "files/edit.h"

#include "core/base/file.h"
#include "files/output.h"
#include "files/path.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#define BACKUP_SUFFIX ".keyward-backup"
#define ACL_ATTRIBUTE "system.posix_acl_access"

/* The editor before us may have renamed a new file over the one whose lock we waited for. */
static kw_status lock_current_file(kw_edit *edit)
{
    const int flags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    struct stat named;

    do {
        if (edit->descriptor >= 0)
            close(edit->descriptor);
        /* NFS locks only what is open for writing, but a read-only file can still be replaced. */
        edit->descriptor = open(edit->path, O_RDWR | flags);
        if (edit->descriptor < 0)
            edit->descriptor = open(edit->path, O_RDONLY | flags);
        if (edit->descriptor < 0)
            return kw_fail(KW_ERROR_FILE, "cannot read %s: %m", edit->path);
        if (flock(edit->descriptor, LOCK_EX) != 0 || fstat(edit->descriptor, &edit->info) != 0 ||
            stat(edit->path, &named) != 0)
            return kw_fail(KW_ERROR_FILE, "cannot lock %s: %m", edit->path);
    } while (named.st_dev != edit->info.st_dev || named.st_ino != edit->info.st_ino);

    if (!S_ISREG(edit->info.st_mode))
        return kw_fail(KW_ERROR_FILE, "%s is not a regular file", edit->path);
    return KW_OK;
}

/* Through the descriptor, so that the contents and the owner that we keep are of one file. */
static kw_status read_locked_file(kw_edit *edit)
{
    size_t size = (size_t)edit->info.st_size;

    if (size > KW_FILE_LIMIT)
        return kw_fail(KW_ERROR_LIMIT, "%s is too large to be a key file", edit->path);
    uint8_t *space = kw_buffer_reserve(&edit->contents, size + 1);
    if (space == NULL)
        return kw_fail_memory();
    ssize_t count = read(edit->descriptor, space, size + 1);
    if (count < 0)
        return kw_fail(KW_ERROR_FILE, "cannot read %s: %m", edit->path);
    if ((size_t)count != size)
        return kw_fail(KW_ERROR_FILE, "another program is changing %s" KW_FIX "try again",
                       edit->path);
    edit->contents.size = size;
    return KW_OK;
}

static kw_status remove_backup(const kw_edit *edit)
{
    if (unlink(edit->backup) != 0)
        return kw_fail(KW_ERROR_FILE, "cannot remove %s: %m", edit->backup);
    return kw_path_sync_parent(edit->backup);
}

/* A backup that differs from the file may be the only good copy, so the user must choose. */
static kw_status settle_leftover_backup(const kw_edit *edit)
{
    kw_buffer saved = {0};

    if (!kw_path_exists(edit->backup))
        return KW_OK;
    kw_status status = kw_file_read(edit->backup, &saved);
    if (status == KW_OK && !kw_span_equal(kw_buffer_span(&saved), kw_buffer_span(&edit->contents)))
        status = kw_fail(KW_ERROR_FILE,
                         "an earlier change to %s was interrupted, and %s holds the file as it "
                         "was. If the key does not work, copy that over it with cp. Then remove "
                         "the backup and try again",
                         edit->path, edit->backup);
    kw_buffer_free(&saved);
    return status == KW_OK ? remove_backup(edit) : status;
}

kw_status kw_edit_open(kw_edit *edit, const char *path)
{
    *edit = (kw_edit){.descriptor = -1};

    if (realpath(path, edit->path) == NULL)
        return kw_fail(KW_ERROR_FILE, "cannot read %s: %m", path);
    kw_status status = kw_path_format(edit->backup, "%s" BACKUP_SUFFIX, edit->path);
    if (status == KW_OK)
        status = lock_current_file(edit);
    if (status == KW_OK)
        status = read_locked_file(edit);
    return status == KW_OK ? settle_leftover_backup(edit) : status;
}

/* Returns false and sets errno on failure. */
static bool copy_extended_attributes(int from, int to)
{
    static char names[XATTR_LIST_MAX];
    static char value[XATTR_SIZE_MAX];

    /* The folder's default ACL may have given the new file readers that the old one lacks. */
    if (fremovexattr(to, ACL_ATTRIBUTE) != 0 && errno != ENODATA && errno != ENOTSUP)
        return false;
    ssize_t length = flistxattr(from, names, sizeof(names));
    if (length < 0)
        return errno == ENOTSUP;
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        /* These two vouch for the old contents, and the kernel makes them anew. */
        if (strcmp(name, "security.ima") == 0 || strcmp(name, "security.evm") == 0)
            continue;
        ssize_t size = fgetxattr(from, name, value, sizeof(value));
        if (size < 0 || fsetxattr(to, name, value, (size_t)size, 0) != 0)
            return false;
    }
    return true;
}

/* KW_ERROR_DENIED if we may not make a file that looks like the old one, or put it in its place. */
static kw_status replace_by_rename(const kw_edit *edit, kw_span contents)
{
    kw_draft draft;

    kw_status status = kw_draft_write(&draft, edit->path, contents);
    if (status == KW_OK && (fchown(draft.descriptor, edit->info.st_uid, edit->info.st_gid) != 0 ||
                            !copy_extended_attributes(edit->descriptor, draft.descriptor) ||
                            fchmod(draft.descriptor, edit->info.st_mode & ALLPERMS) != 0)) {
        status = errno == EPERM || errno == EACCES ? KW_ERROR_DENIED : KW_ERROR_FILE;
        status = kw_fail(status, "cannot keep the owner and permissions of %s: %m", edit->path);
    }
    if (status == KW_OK)
        status = kw_draft_publish(&draft, true);
    kw_draft_close(&draft);
    return status;
}

static bool overwrite(int descriptor, kw_span contents)
{
    return kw_write_from_start(descriptor, contents) &&
           ftruncate(descriptor, (off_t)contents.size) == 0 && fsync(descriptor) == 0;
}

/* Writing into the file itself is not atomic, so a backup covers the gap. */
static kw_status replace_in_place(const kw_edit *edit, kw_span contents)
{
    const kw_output backup = {.path = edit->backup, .mode = KW_MODE_SECRET};
    const kw_span before = kw_buffer_span(&edit->contents);

    if ((fcntl(edit->descriptor, F_GETFL) & O_ACCMODE) != O_RDWR)
        return kw_fail(KW_ERROR_FILE,
                       "cannot write %s: keeping its links and owner needs write permission on it",
                       edit->path);
    if (fallocate(edit->descriptor, FALLOC_FL_KEEP_SIZE, 0, (off_t)contents.size) != 0 &&
        errno != EOPNOTSUPP)
        return kw_fail(KW_ERROR_FILE, "cannot write %s: %m", edit->path);
    kw_status status = kw_output_write(&backup, before);
    if (status != KW_OK)
        return status;
    if (overwrite(edit->descriptor, contents))
        return remove_backup(edit);

    status = kw_fail(KW_ERROR_FILE, "cannot write %s: %m", edit->path);
    if (!overwrite(edit->descriptor, before))
        return kw_fail(status, "%s. It may be damaged; %s holds it as it was", kw_error_message(),
                       edit->backup);
    unlink(edit->backup);
    return status;
}

kw_status kw_edit_commit(kw_edit *edit, kw_span contents)
{
    /* A rename would leave the file's other names with the old contents. */
    if (edit->info.st_nlink > 1)
        return replace_in_place(edit, contents);

    kw_status status = replace_by_rename(edit, contents);
    return status == KW_ERROR_DENIED ? replace_in_place(edit, contents) : status;
}

void kw_edit_close(kw_edit *edit)
{
    if (edit->descriptor >= 0)
        close(edit->descriptor);
    edit->descriptor = -1;
    kw_buffer_free(&edit->contents);
}
