/* Prints the kernel sets that this CPU can run, so that a test build can leave out the others. */
#include "fbgemm_py.h"

#include <stdio.h>

int main(void) {
    fb_init();
    for (int index = 0; fb_available_set(index); index++)
        puts(fb_set_name(fb_available_set(index)));
    return 0;
}
