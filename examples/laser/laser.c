/* Compressing a laser pulse whose dispersion is unknown, by three settings of a pulse shaper.
 *
 * The spectrum is Gaussian, and its phase has errors of the second, third and fourth order. Each shot is doubled in a
 * thin crystal, and the second harmonic is measured in a few bands, with noise. Its total is greatest when the phase is
 * flat, which is when the pulse is shortest. A phase and its opposite look the same, so one shot is never enough. */
#include <math.h>
#include <stdlib.h>

#include "rlsmith_env.h"

enum { POINTS = 48, BANDS = 6, ORDERS = 3, SHOTS = 30 };
/* The total and each band's share of it, the same of the shot before, the move between them, and the settings. */
enum { READING = 1 + BANDS, OBSERVED = 2 * READING + 2 * ORDERS };

/* The largest error of each order, in radians at one deviation of the field's spectrum. Settings are in these units. */
static const double RANGES[ORDERS] = {1.5, 0.5, 0.2};
static const double MOST_MOVE = 0.4, MOST_SETTING = 1.5;

typedef struct {
    double errors[ORDERS], settings[ORDERS], reading[READING], noise;
    uint64_t seed;
} Laser;

typedef struct {
    uint32_t count;
    double amplitudes[POINTS], flat_signal;
    Laser *lasers;
} Batch;

static rlsmith_slot observation[OBSERVED];
static const rlsmith_slot action[ORDERS] = {{-1, 1, 0}, {-1, 1, 0}, {-1, 1, 0}};
static const char *const info[] = {"signal"};
static const rlsmith_argument arguments[] = {{"noise", 0.01, NULL}};
static const rlsmith_description description = {observation, action, info, arguments, OBSERVED, ORDERS, 1, 1, SHOTS, 0};

/* SplitMix64, as a number from -1 to 1. */
static double uniform(uint64_t *seed) {
    uint64_t z = *seed += 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return (double)((z ^ z >> 31) >> 11) * 0x1p-52 - 1;
}

static double frequency(int point) { return 6.0 * point / (POINTS - 1) - 3; }

/* The second harmonic's field is the spectrum's convolution with itself. Returns its energy. */
static double second_harmonic(const Batch *batch, const double *phase, double *bands) {
    double re[POINTS], im[POINTS], total = 0;
    for (int i = 0; i < POINTS; i++) {
        double x = frequency(i), angle = x * x * (phase[0] + x * (phase[1] + x * phase[2]));
        re[i] = batch->amplitudes[i] * cos(angle), im[i] = batch->amplitudes[i] * sin(angle);
    }
    for (int band = 0; band < BANDS; band++) bands[band] = 0;
    /* The middle half holds all but a five-hundredth of the energy. */
    for (int bin = 0; bin < POINTS; bin++) {
        int sum = bin + POINTS / 2 - 1, first = sum < POINTS ? 0 : sum - POINTS + 1;
        double real = 0, imaginary = 0;
        for (int i = first; i <= sum - first; i++) {
            real += re[i] * re[sum - i] - im[i] * im[sum - i];
            imaginary += 2 * re[i] * im[sum - i];
        }
        bands[bin * BANDS / POINTS] += real * real + imaginary * imaginary;
        total += real * real + imaginary * imaginary;
    }
    return total;
}

static void shoot(Batch *batch, uint32_t instance, const double *move, rlsmith_frame *frame) {
    Laser *laser = &batch->lasers[instance];
    double phase[ORDERS], bands[BANDS], measured = 0, *seen = &frame->observations[instance * OBSERVED];
    for (int i = 0; i < ORDERS; i++) {
        laser->settings[i] = fmin(fmax(laser->settings[i] + MOST_MOVE * move[i], -MOST_SETTING), MOST_SETTING);
        phase[i] = RANGES[i] * (laser->errors[i] + laser->settings[i]);
        seen[2 * READING + i] = move[i];
        seen[2 * READING + ORDERS + i] = laser->settings[i];
    }
    frame->infos[instance] = frame->rewards[instance] = second_harmonic(batch, phase, bands) / batch->flat_signal;
    for (int i = 0; i < BANDS; i++) measured += bands[i] *= 1 + sqrt(3) * laser->noise * uniform(&laser->seed);
    for (int i = 0; i < READING; i++) {
        seen[READING + i] = laser->reading[i];
        seen[i] = laser->reading[i] = i == 0 ? measured / batch->flat_signal : bands[i - 1] / measured;
    }
}

uint32_t rlsmith_version(void) { return RLSMITH_ENV_VERSION; }

const rlsmith_description *rlsmith_describe(void) {
    for (int i = 0; i < OBSERVED; i++) observation[i] = (rlsmith_slot){-2, 2, 0};
    return &description;
}

void *rlsmith_open(uint32_t count) {
    const double flat[ORDERS] = {0};
    double bands[BANDS];
    Batch *batch = calloc(1, sizeof(Batch) + count * sizeof(Laser));
    if (!batch) return NULL;
    batch->count = count, batch->lasers = (Laser *)(batch + 1);
    for (int i = 0; i < POINTS; i++) batch->amplitudes[i] = exp(-frequency(i) * frequency(i) / 2);
    batch->flat_signal = second_harmonic(batch, flat, bands);
    return batch;
}

int32_t rlsmith_reset(void *handle, uint32_t instance, const rlsmith_start *start, rlsmith_frame *frame) {
    const double still[ORDERS] = {0};
    Batch *batch = handle;
    Laser *laser = &batch->lasers[instance];
    *laser = (Laser){.noise = start->arguments[0].number, .seed = start->seed};
    for (int i = 0; i < ORDERS; i++) laser->errors[i] = uniform(&laser->seed);
    /* Twice, so that there is a shot before. */
    shoot(batch, instance, still, frame);
    shoot(batch, instance, still, frame);
    return RLSMITH_OK;
}

int32_t rlsmith_step(void *handle, const double *actions, rlsmith_frame *frame) {
    Batch *batch = handle;
    for (uint32_t i = 0; i < batch->count; i++) shoot(batch, i, &actions[i * ORDERS], frame);
    return RLSMITH_OK;
}

void rlsmith_close(void *batch) { free(batch); }
