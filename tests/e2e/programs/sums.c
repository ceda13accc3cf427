// Answers each number with its own pid and the sum so far. It is built with other C libraries.
#include <stdio.h>
#include <unistd.h>

int main(void) {
    long sum = 0;
    for (long number = 0; scanf("%ld", &number) == 1;) {
        printf("%d %ld\n", getpid(), sum += number);
        fflush(stdout);
    }
    return 0;
}
