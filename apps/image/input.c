#include "input.h"

#include "complain.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

bool kw_input_open(kw_input *input, const char *path)
{
    /* Without O_NONBLOCK, opening a pipe would wait for its writer. */
    *input = (kw_input){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (input->descriptor < 0 || fstat(input->descriptor, &input->facts) != 0)
        return kw_complain("cannot read %s: %m", path);
    if (!S_ISREG(input->facts.st_mode) && !S_ISBLK(input->facts.st_mode))
        return kw_complain("%s is not a regular file or a block device; save a stream to a file "
                           "first",
                           path);
    off_t size = lseek(input->descriptor, 0, SEEK_END);
    input->size = (uint64_t)size;
    return size >= 0 || kw_complain("cannot find the size of %s: %m", path);
}

static bool complain_of_change(const kw_input *input)
{
    return kw_complain("%s changed while it was being read", input->path);
}

bool kw_input_read(const kw_input *input, uint64_t offset, uint8_t *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(input->descriptor, bytes + done, size - done, (off_t)(offset + done));

        if (count == 0)
            return complain_of_change(input);
        if (count < 0 && errno != EINTR)
            return kw_complain("cannot read %s: %m", input->path);
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool kw_input_read_prefix(const kw_input *input, uint8_t prefix[KW_IMAGE_PREFIX_SIZE])
{
    return kw_input_read(input, 0, prefix,
                         input->size < KW_IMAGE_PREFIX_SIZE ? input->size : KW_IMAGE_PREFIX_SIZE);
}

static bool is_at(const char *path, const struct stat *facts)
{
    struct stat other;

    return stat(path, &other) == 0 && other.st_dev == facts->st_dev &&
           other.st_ino == facts->st_ino;
}

bool kw_names_file(const char *name, const struct stat *facts)
{
    static const char scheme[] = "file:";

    return is_at(name, facts) || (strncasecmp(name, scheme, sizeof(scheme) - 1) == 0 &&
                                  is_at(name + sizeof(scheme) - 1, facts));
}

bool kw_input_has_holes(const kw_input *input)
{
    off_t hole = lseek(input->descriptor, 0, SEEK_HOLE);

    return hole >= 0 && (uint64_t)hole < input->size;
}

bool kw_input_check_unchanged(const kw_input *input)
{
    struct stat now;
    uint8_t extra;

    /* Files in /proc have a size of 0, and yet contents. */
    return (fstat(input->descriptor, &now) == 0 && now.st_size == input->facts.st_size &&
            now.st_mtim.tv_sec == input->facts.st_mtim.tv_sec &&
            now.st_mtim.tv_nsec == input->facts.st_mtim.tv_nsec &&
            pread(input->descriptor, &extra, 1, (off_t)input->size) == 0) ||
           complain_of_change(input);
}

void kw_input_close(const kw_input *input)
{
    if (input->descriptor >= 0)
        close(input->descriptor);
}
