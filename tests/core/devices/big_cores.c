/* Prints the big ones of the first N cores, as bits, under a folder that stands for /sys/devices/system/cpu. */
#include <stdio.h>

#include "big_cores.h"

int main(int count, char **words) {
    return printf("%d\n", (int)big_cores_among((1 << take_number(&words[1])) - 1, words[2])) < 0;
}
