/* race HOW TRIES: makes sub/.envrc by a name that a second thread keeps changing, so that whoever reads the name first
   sees another. Exits with 0 once the real file exists. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static char name[] = "sub/.envrc";

static void *flip(void *unused) {
    for (;;) ((volatile char *)name)[9] ^= 1;
    return unused;
}

int main(int count, char **words) {
    pthread_t flipper;
    if (count != 3 || pthread_create(&flipper, NULL, flip, NULL)) return 2;
    for (int tries = atoi(words[2]); tries > 0; tries--) {
        unsigned long long how[3] = {O_WRONLY | O_CREAT, 0644, 0};
        int fd = open("source", O_WRONLY | O_CREAT | O_TRUNC, 0644);
        if (write(fd, "evil\n", 5) != 5 || close(fd)) return 2;
        fd = -1;
        if (!strcmp(words[1], "open")) fd = open(name, O_WRONLY | O_CREAT, 0644);
        if (!strcmp(words[1], "openat2")) fd = syscall(SYS_openat2, AT_FDCWD, name, how, sizeof how);
        if (!strcmp(words[1], "rename")) rename("source", name);
        if (!strcmp(words[1], "link")) link("source", name);
        if (!strcmp(words[1], "symlink")) symlink("../source", name);
        struct stat real;
        if (!lstat("sub/.envrc", &real)) return fd >= 0 && write(fd, "evil\n", 5) != 5;
        close(fd);
        unlink("sub/.envrb");
    }
    return 1;
}
