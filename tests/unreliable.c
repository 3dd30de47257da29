/* Pays 1 for naming the side that a cue shows, of those that its mask allows. Arguments make it misbehave. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rlsmith_env.h"

#ifndef FLAGS
#define FLAGS 0
#endif
#ifndef HIGH
#define HIGH 1
#endif

typedef struct {
    uint64_t seed;
    int cue, steps, is_doomed;
    double sleep;
    char fault[16];
} Game;

typedef struct {
    uint32_t count;
    Game *games;
} Batch;

static const rlsmith_slot observation[] = {{-1, HIGH, 0}}, action[] = {{0, 0, 3}};
static const char *const info[] = {"is_right", "process"};
static const rlsmith_argument arguments[] = {{"fault", 0, "none"}, {"every", 50, NULL}, {"sleep", 0, NULL}};
static const rlsmith_description description = {observation, action, info, arguments, 1, 1, 2, 3, 0, RLSMITH_MASKED | FLAGS};
static int alive;
#ifdef SHARED
static Game only;
#define GAME(batch, i) (&only)
#else
#define GAME(batch, i) (&((Batch *)batch)->games[i])
#endif

static void deal(Game *game, uint32_t i, rlsmith_frame *frame) {
    game->seed = game->seed * 6364136223846793005u + 1442695040888963407u;
    game->cue = (game->seed ^ game->seed >> 31) * 0x9e3779b97f4a7c15u >> 63;
    frame->observations[i] = 2 * game->cue - 1;
    memcpy(&frame->masks[3 * i], "\1\1", 3);
    frame->infos[2 * i + 1] = getpid();
}

#ifdef VERSION
uint32_t rlsmith_version(void) { return VERSION; }
#else
uint32_t rlsmith_version(void) { return RLSMITH_ENV_VERSION; }
#endif

const rlsmith_description *rlsmith_describe(void) { return &description; }

void *rlsmith_open(uint32_t count) {
    if ((FLAGS & RLSMITH_ONE_INSTANCE) && (alive += count) > 1) abort();
    puts("a banner, which must not disturb the worker's pipes");
    fflush(stdout);
    Batch *batch = calloc(1, sizeof(Batch) + count * sizeof(Game));
    *batch = (Batch){count, (Game *)(batch + 1)};
    return batch;
}

int32_t rlsmith_reset(void *batch, uint32_t i, const rlsmith_start *start, rlsmith_frame *frame) {
    if (start->arguments[1].number < 1) {
        snprintf(frame->message, RLSMITH_MESSAGE_SIZE, "`every` is %g", start->arguments[1].number);
        return RLSMITH_REFUSED;
    }
    Game *game = GAME(batch, i);
    uint64_t every = start->arguments[1].number;
    *game = (Game){start->seed, .is_doomed = start->seed % every == every - 1, .sleep = start->arguments[2].number};
    snprintf(game->fault, sizeof game->fault, "%s", start->arguments[0].text);
    deal(game, i, frame);
    return RLSMITH_OK;
}

int32_t rlsmith_step(void *batch, const double *actions, rlsmith_frame *frame) {
    for (uint32_t i = 0; i < ((Batch *)batch)->count; i++) {
        Game *game = GAME(batch, i);
        const char *fault = game->is_doomed && game->steps == 3 ? game->fault : "";
        if (actions[i] == 2 || !strcmp(fault, "crash")) raise(SIGKILL);
        while (!strcmp(fault, "hang")) pause();
        if (!strcmp(fault, "zero")) return 0;
        if (game->sleep > 0) usleep(1e6 * game->sleep);
        frame->infos[2 * i] = frame->rewards[i] = actions[i] == game->cue;
        frame->truncated[i] = ++game->steps == 10;
        deal(game, i, frame);
        if (!strcmp(fault, "nan")) frame->observations[i] = NAN;
        if (!strcmp(fault, "fail")) frame->failed[i] = 1, strcpy(frame->message, "the solver gave up");
    }
    return RLSMITH_OK;
}

#ifndef INCOMPLETE
void rlsmith_close(void *batch) {
    alive -= ((Batch *)batch)->count;
    free(batch);
}
#endif
