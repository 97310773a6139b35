/* thread_tuning PARALLEL SERIAL ...   For each pair of times in seconds, prints how many runs of a cycle were made on one thread. */
#include <stdio.h>
#include <stdlib.h>

#include "thread_tuning.h"

int main(int count, char **words) {
    thread_tuner state = {0};
    for (int pair = 1; pair < count; pair += 2) {
        int serial = 0;
        for (int run = 0; run < RUNS_PER_CYCLE; run++) {
            int is_disturbed = run % 5 == 0;
            serial += state.serial;
            tuner_record_run(&state, is_disturbed ? 1 : atof(words[pair + state.serial]));
        }
        printf("%d\n", serial);
    }
    return 0;
}
