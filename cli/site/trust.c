#include "site/trust.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool kw_trust_others_can_change(char path[PATH_MAX])
{
    struct stat info;

    for (char *end = path + strlen(path); end != NULL && end > path; end = strrchr(path, '/')) {
        *end = '\0';
        if (stat(path, &info) == 0 && ((info.st_uid != 0 && info.st_uid != geteuid()) ||
                                       ((info.st_mode & S_IWOTH) && !(info.st_mode & S_ISVTX)) ||
                                       ((info.st_mode & S_IWGRP) && info.st_gid != getegid())))
            return true;
    }
    return false;
}
