int count_primes(int n) {
    int count = 0;
    for (int i = 2; i < n; i++) {
        int is_prime = 1;
        for (int d = 2; d < i; d++)
            if (i % d == 0) is_prime = 0;
        count += is_prime;
    }
    return count;
}
