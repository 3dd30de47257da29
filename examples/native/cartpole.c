/* Gymnasium's CartPole-v1 through rlsmith's C interface. Copy it to start your own. */
#include <math.h>
#include <stdlib.h>

#include "rlsmith_env.h"

#define TRACK 2.4
#define MOST_ANGLE (12 * 3.14159265358979323846 / 180)

enum { X, SPEED, ANGLE, SPIN, STATE_LEN };
enum { GRAVITY, HALF_LENGTH, FORCE, ARGUMENTS_LEN };

typedef struct {
    double state[STATE_LEN];
    double arguments[ARGUMENTS_LEN];
} Cart;

typedef struct {
    uint32_t count;
    Cart *carts;
} Batch;

static const rlsmith_slot observation[STATE_LEN] = {
    {-2 * TRACK, 2 * TRACK, 0}, {-INFINITY, INFINITY, 0}, {-2 * MOST_ANGLE, 2 * MOST_ANGLE, 0}, {-INFINITY, INFINITY, 0}};
static const rlsmith_slot action[] = {{0, 0, 2}};
static const char *const info[] = {"off_centre"};
static const rlsmith_argument arguments[ARGUMENTS_LEN] = {
    {"gravity", 9.8, NULL}, {"half_length", 0.5, NULL}, {"force", 10, NULL}};

static const rlsmith_description description = {
    .observation = observation,
    .action = action,
    .info = info,
    .arguments = arguments,
    .observation_len = STATE_LEN,
    .action_len = 1,
    .info_len = 1,
    .arguments_len = ARGUMENTS_LEN,
    .max_episode_steps = 500,
};

/* SplitMix64, as a number from 0 to 1. */
static double uniform(uint64_t *seed) {
    uint64_t z = *seed += 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return (double)((z ^ z >> 31) >> 11) * 0x1p-53;
}

static void show(const Cart *cart, uint32_t instance, rlsmith_frame *frame) {
    for (int i = 0; i < STATE_LEN; i++) frame->observations[instance * STATE_LEN + i] = cart->state[i];
    frame->infos[instance] = fabs(cart->state[X]);
}

uint32_t rlsmith_version(void) { return RLSMITH_ENV_VERSION; }

const rlsmith_description *rlsmith_describe(void) { return &description; }

void *rlsmith_open(uint32_t count) {
    Batch *batch = calloc(1, sizeof(Batch) + count * sizeof(Cart));
    if (batch) *batch = (Batch){count, (Cart *)(batch + 1)};
    return batch;
}

int32_t rlsmith_reset(void *batch, uint32_t instance, const rlsmith_start *start, rlsmith_frame *frame) {
    Cart *cart = &((Batch *)batch)->carts[instance];
    uint64_t seed = start->seed;
    for (int i = 0; i < ARGUMENTS_LEN; i++) cart->arguments[i] = start->arguments[i].number;
    for (int i = 0; i < STATE_LEN; i++)
        cart->state[i] = start->observation ? start->observation[i] : 0.1 * uniform(&seed) - 0.05;
    show(cart, instance, frame);
    return RLSMITH_OK;
}

int32_t rlsmith_step(void *handle, const double *actions, rlsmith_frame *frame) {
    const double pole_mass = 0.1, mass = 1.1, seconds = 0.02;
    Batch *batch = handle;
    for (uint32_t i = 0; i < batch->count; i++) {
        double *state = batch->carts[i].state;
        const double *own = batch->carts[i].arguments;
        double sine = sin(state[ANGLE]), cosine = cos(state[ANGLE]), moment = pole_mass * own[HALF_LENGTH];
        double push = ((actions[i] == 1 ? own[FORCE] : -own[FORCE]) + moment * state[SPIN] * state[SPIN] * sine) / mass;
        double turning =
            (own[GRAVITY] * sine - cosine * push) / (own[HALF_LENGTH] * (4.0 / 3 - pole_mass * cosine * cosine / mass));
        state[X] += seconds * state[SPEED];
        state[SPEED] += seconds * (push - moment * turning * cosine / mass);
        state[ANGLE] += seconds * state[SPIN];
        state[SPIN] += seconds * turning;
        show(&batch->carts[i], i, frame);
        frame->rewards[i] = 1;
        frame->terminated[i] = fabs(state[X]) > TRACK || fabs(state[ANGLE]) > MOST_ANGLE;
    }
    return RLSMITH_OK;
}

void rlsmith_close(void *batch) { free(batch); }
