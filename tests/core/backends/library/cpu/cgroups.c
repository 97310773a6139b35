/* Prints the cores that the groups in a file allow, under a folder that stands for /sys/fs/cgroup; 0 for any number. */
#include <stdio.h>

#include "cgroups.h"

int main(int count, char **words) { return printf("%d\n", cgroup_cores(words[1], words[2]) % NO_QUOTA) < 0; }
