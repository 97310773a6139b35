/* trials SHARED ALONE ...   For each pair of times in seconds, prints how many runs of a cycle were made alone. */
#include <stdio.h>
#include <stdlib.h>

#include "thread_tuning.h"

int main(int count, char **words) {
    trials state = {0};
    for (int pair = 1; pair < count; pair += 2) {
        int alone = 0;
        for (int run = 0; run < RUNS_IN_A_CYCLE; run++) {
            int is_disturbed = run % 5 == 0;
            alone += state.alone;
            trials_count_run(&state, is_disturbed ? 1 : atof(words[pair + state.alone]));
        }
        printf("%d\n", alone);
    }
    return 0;
}
