#include <stdio.h>

long f(long n);

int main(void) {
    long n;
    return scanf("%ld", &n) != 1 || printf("%ld\n", f(n)) < 0;
}
