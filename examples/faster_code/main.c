#include <stdio.h>
#include <stdlib.h>

int count_primes(int n);

int main(int count, char **words) {
    for (int at = 1; at < count; at++) printf("%d ", count_primes(atoi(words[at])));
    return 0;
}
