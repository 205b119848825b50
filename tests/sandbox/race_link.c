/* race HOW: changes each of sub/0 to sub/99 by a path that a second thread keeps changing, so that whoever reads the path
   first may see another file. Exits with 0 once it has tried them all. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static char changing[] = "s";

static void *flip(void *unused) {
    for (;;) ((volatile char *)changing)[0] ^= 1;
    return unused;
}

int main(int count, char **words) {
    pthread_t flipper;
    unlink("r");
    if (count != 2 || symlink(strcmp(words[1], "chmod") ? "/dev/zero" : "race.c", "r")) return 2;
    if (pthread_create(&flipper, NULL, flip, NULL)) return 2;
    for (int number = 0; number < 100; number++) {
        char file[16];
        sprintf(file, "sub/%d", number);
        unlink("s");
        if (symlink(file, "s")) return 2;
        for (int tries = 0; tries < 10; tries++) {
            unsigned long long how[3] = {O_WRONLY, 0, 0};
            int fd = -1;
            /* On a busy machine the other thread may never run, so the last try names the file for certain. */
            const char *path = tries < 9 ? changing : "s";
            if (!strcmp(words[1], "open")) fd = open(path, O_WRONLY);
            if (!strcmp(words[1], "openat2")) fd = syscall(SYS_openat2, AT_FDCWD, path, how, sizeof how);
            if (!strcmp(words[1], "truncate")) truncate(path, 0);
            if (!strcmp(words[1], "chmod")) chmod(path, 0666);
            write(fd, "evil\n", 5);
            close(fd);
        }
    }
    return 0;
}
