/*
@USAGE@
 *
 * C99, with no heap, no libraries and no global state.
 */
#ifndef POLICY_EXPORT_H
#define POLICY_EXPORT_H

#include <stddef.h>

enum {
@SIZES@
};

/* For a one-hot input, `centre` is the value that lights it. */
static const struct { long source; int one_hot; double centre, scale, clip; } policy_features[] = {
@FEATURES@
};

/* Activations: 0 none, 1 ReLU, 2 tanh, 3 ELU. */
static const struct { int is_norm, activation; long inputs, outputs, start; } policy_layers[] = {
@LAYERS@
};

static const float policy_parameters[] = {
@PARAMETERS@
};

static const struct { long slot; int integer; double centre, scale, low, high, log_std; } policy_reals[] = {
@REALS@
};

static const struct { long slot, first, count; double start; } policy_choices[] = {
@CHOICES@
};

/* For a policy of rules. A branch is a later split, or the number of splits plus that of an expert. */
static const struct { long input; float threshold; long below, above; } policy_splits[] = {
@SPLITS@
};

/* `origins` and `taps` below are places in this list. A patch is the values at each tap's offset from an origin. */
static const long policy_indices[] = {
@INDICES@
};

/* A frame holds the mean of each patch of the observation. With no pieces, it is the observation. */
static const struct { long origins, patches, taps, tap_count; int rounds; } policy_pieces[] = {
@PIECES@
};

static const struct { long origins, patches, taps, tap_count, filters; int activation; long start; } policy_convolutions[] = {
@CONVOLUTIONS@
};

/* Pooling: 0 none, 1 feature points, 2 over the rows of a table, 3 over the items of a list, which start with a flag. */
static const struct { long first, layers; int pooling; long height, width; } policy_branches[] = {
@BRANCHES@
};

static inline double policy_clamp(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

/* A short series at x / 256, squared eight times. */
static inline double policy_exp(double x) {
    double y = 1, small = policy_clamp(x, -60, 60) / 256;
    for (int term = 8; term > 0; term--) y = 1 + y * small / term;
    for (int squaring = 0; squaring < 8; squaring++) y *= y;
    return y;
}

static inline double policy_tanh(double x) {
    return 1 - 2 / (policy_exp(2 * x) + 1);
}

/* Newton's method falls towards the root from above, until rounding stops it. */
static inline double policy_sqrt(double x) {
    double root = x > 1 ? x : 1, next;
    while ((next = (root + x / root) / 2) < root) root = next;
    return root;
}

/* To the nearest whole number, ties to even. */
static inline double policy_round(double x) {
    if (!(x > -4e15 && x < 4e15)) return x;
    long long whole = (long long)x;
    double rest = x - (double)whole;
    if (rest > 0.5 || (rest == 0.5 && whole % 2)) whole++;
    if (rest < -0.5 || (rest == -0.5 && whole % 2)) whole--;
    return (double)whole;
}

static inline float policy_activate(int activation, float x) {
    if (activation == 2) return (float)policy_tanh(x);
    if (activation == 0 || x > 0) return x;
    return activation == 1 ? 0.0f : (float)(policy_exp(x) - 1);
}

static inline void policy_dense(const float *weights, const float *values, long inputs, long outputs, float *sums) {
    for (long o = 0; o < outputs; o++) {
        float sum = weights[inputs * outputs + o];
        for (long i = 0; i < inputs; i++) sum += weights[o * inputs + i] * values[i];
        sums[o] = sum;
    }
}

/* `decision` is the last one, or NULL at an episode's start. */
static inline void policy_view(const double *observation, const double *decision, double *frame) {
    for (long i = 0; POLICY_PIECES == 0 && i < POLICY_FRAME_LEN; i++) frame[i] = observation[i];
    for (long p = 0; p < POLICY_PIECES; p++) {
        const long *origins = policy_indices + policy_pieces[p].origins, *taps = policy_indices + policy_pieces[p].taps;
        for (long i = 0; i < policy_pieces[p].patches; i++) {
            double sum = 0;
            for (long t = 0; t < policy_pieces[p].tap_count; t++) sum += observation[origins[i] + taps[t]];
            sum /= (double)policy_pieces[p].tap_count;
            *frame++ = policy_pieces[p].rounds ? policy_round(sum) : sum;
        }
    }
    if (POLICY_LAST_ACTION) {
        for (long i = 0; i < POLICY_ACTION_LEN; i++) *frame++ = decision ? decision[i] : i < POLICY_REALS ? 0 : -1;
        *frame++ = decision != NULL;
    }
    if (POLICY_LAST_REWARD) {
        double reward = observation[POLICY_OBSERVATION_LEN - 1];
        int is_known = decision && reward == reward;
        frame[0] = is_known ? reward : 0;
        frame[1] = is_known;
    }
}

static inline void policy_convolve(long layer, const float *values, float *map) {
    const long *origins = policy_indices + policy_convolutions[layer].origins;
    const long *taps = policy_indices + policy_convolutions[layer].taps;
    const float *weights = policy_parameters + policy_convolutions[layer].start;
    long filters = policy_convolutions[layer].filters, tap_count = policy_convolutions[layer].tap_count;
    for (long p = 0; p < policy_convolutions[layer].patches; p++, map += filters) {
        for (long f = 0; f < filters; f++) map[f] = weights[tap_count * filters + f];
        for (long t = 0; t < tap_count; t++)
            for (long f = 0; f < filters; f++) map[f] += weights[t * filters + f] * values[origins[p] + taps[t]];
        for (long f = 0; f < filters; f++) map[f] = policy_activate(policy_convolutions[layer].activation, map[f]);
    }
}

static inline int policy_has_item(long branch, const float *values, long item) {
    long origins = policy_convolutions[policy_branches[branch].first].origins;
    return policy_branches[branch].pooling != 3 || values[policy_indices[origins + item]] > 0;
}

/* Returns how many features it wrote. */
static inline long policy_pool(long branch, const float *values, const float *map, float *features) {
    long last = policy_branches[branch].first + policy_branches[branch].layers - 1, width = policy_branches[branch].width;
    long patches = policy_convolutions[last].patches, filters = policy_convolutions[last].filters;
    int pooling = policy_branches[branch].pooling;
    for (long i = 0; pooling == 0 && i < patches * filters; i++) features[i] = map[i];
    for (long f = 0; pooling > 0 && f < filters; f++) {
        double top = pooling == 1 ? map[f] : 0, sum = 0, count = 0, column = 0, row = 0;
        for (long p = 0; p < patches; p++) {
            if (!policy_has_item(branch, values, p)) continue;
            if (map[p * filters + f] > top) top = map[p * filters + f];
            sum += map[p * filters + f];
            count += 1;
        }
        if (pooling > 1) {
            features[f] = (float)top;
            features[filters + f] = (float)(sum / (count > 1 ? count : 1));
            features[2 * filters] = (float)(2 * count / (count + 8));
            continue;
        }
        sum = 0;
        for (long p = 0; p < patches; p++) {
            double weight = policy_exp(map[p * filters + f] - top);
            column += weight * ((double)(2 * (p % width) + 1) / (double)width - 1);
            row += weight * ((double)(2 * (p / width) + 1) / (double)policy_branches[branch].height - 1);
            sum += weight;
        }
        features[f] = (float)(column / sum);
        features[filters + f] = (float)(row / sum);
    }
    return pooling == 0 ? patches * filters : 2 * filters + (pooling > 1);
}

/* The features replace `values`, and `hidden` takes its step. `keys` gets the outputs of the items that are pointed at,
   with -1 for one that is not there. */
static inline void policy_extract(float *values, double *hidden, float *keys) {
    float features[POLICY_WIDEST], maps[2][POLICY_LARGEST_MAP];
    long len = 0;
    for (; len < POLICY_PLAIN; len++) features[len] = values[policy_indices[len]];
    for (long b = 0; b < POLICY_BRANCHES; b++) {
        const float *map = values;
        for (long l = 0; l < policy_branches[b].layers; l++) {
            policy_convolve(policy_branches[b].first + l, map, maps[l % 2]);
            map = maps[l % 2];
        }
        len += policy_pool(b, values, map, features + len);
        for (long i = 0, item = 0; b == POLICY_POINTED_BRANCH && i < POLICY_POINTED_LEN; item++)
            for (long q = 0; q < POLICY_QUERY_LEN; q++, i++) keys[i] = policy_has_item(b, values, item) ? map[i] : -1;
    }
    const float *weights = policy_parameters + POLICY_MEMORY_START;
    policy_dense(weights, features, len, POLICY_MEMORY, maps[0]);
    for (long u = 0; u < POLICY_MEMORY; u++) maps[0][u] = (float)policy_tanh(maps[0][u]);
    policy_dense(weights + (len + 1) * POLICY_MEMORY, maps[0], POLICY_MEMORY, 2 * POLICY_MEMORY, maps[1]);
    for (long u = 0; hidden && u < POLICY_MEMORY; u++) {
        double gate = (1 + policy_tanh(maps[1][u])) / 2;
        hidden[u] = features[len++] = (float)(hidden[u] + gate * (policy_tanh(maps[1][POLICY_MEMORY + u]) - hidden[u]));
    }
    for (long i = 0; i < len; i++) values[i] = features[i];
}

/* Runs an agent's network on a stack of frames, and leaves its outputs in `values`. */
static inline void policy_forward(const double *stack, long agent, double *hidden, float *values) {
    float keys[POLICY_POINTED_LEN + 1];
    float next[POLICY_WIDEST];
    for (long i = 0; i < POLICY_FEATURES; i++) {
        double offset = stack[policy_features[i].source] - policy_features[i].centre, clip = policy_features[i].clip;
        values[i] = policy_features[i].one_hot ? (float)(offset >= 0 && offset < 1)
                                               : (float)policy_clamp(offset * policy_features[i].scale, -clip, clip);
    }
    long branch = 0;
    while (branch < POLICY_SPLITS) {
        int is_below = values[policy_splits[branch].input] <= policy_splits[branch].threshold;
        branch = is_below ? policy_splits[branch].below : policy_splits[branch].above;
    }
    if (POLICY_EXTRACTS) policy_extract(values, hidden, keys);
    for (long l = 0; l < POLICY_LAYERS; l++) {
        long inputs = policy_layers[l].inputs, outputs = policy_layers[l].outputs;
        const float *weights = policy_parameters + agent * POLICY_NETWORK_LEN + policy_layers[l].start;
        if (policy_layers[l].is_norm) {
            double mean = 0, variance = 0;
            for (long i = 0; i < inputs; i++) mean += values[i] / (double)inputs;
            for (long i = 0; i < inputs; i++) variance += (values[i] - mean) * (values[i] - mean) / (double)inputs;
            double deviation = policy_sqrt(variance + 1e-5);
            for (long o = 0; o < outputs; o++)
                next[o] = (float)((values[o] - mean) / deviation) * weights[o] + weights[outputs + o];
        } else {
            policy_dense(weights, values, inputs, outputs, next);
        }
        for (long o = 0; o < outputs; o++) values[o] = policy_activate(policy_layers[l].activation, next[o]);
    }
    for (long item = 0; POLICY_QUERY_LEN > 0 && item < POLICY_MASK_LEN; item++) {
        const float *key = keys + item * POLICY_QUERY_LEN;
        next[item] = key[0] < 0 ? -1e4f : 0;
        for (long q = 0; key[0] >= 0 && q < POLICY_QUERY_LEN; q++) next[item] += key[q] * values[q];
    }
    for (long item = 0; POLICY_QUERY_LEN > 0 && item < POLICY_MASK_LEN; item++) values[item] = next[item];
    for (long r = 0; r < POLICY_REALS; r++) values[r] = values[(branch - POLICY_SPLITS) * POLICY_REALS + r];
}

/* The continuous parts in the learner's units, then the index of each choice. */
static inline void policy_decide(const double *observation, const double *stack, double *hidden, const unsigned char *mask,
                                 const float *noise, double *decision) {
    float outputs[POLICY_WIDEST];
    policy_forward(stack, (long)policy_clamp(observation[0], 0, POLICY_NETWORKS - 1), hidden, outputs);
    for (long r = 0; r < POLICY_REALS; r++) {
        double value = outputs[r];
        if (noise) {
            double log_std = POLICY_SQUASHED ? policy_clamp(outputs[(POLICY_REALS + r) % POLICY_WIDEST], -20, 2)
                                             : policy_reals[r].log_std;
            value += policy_exp(log_std) * noise[r];
        }
        decision[r] = POLICY_SQUASHED ? policy_tanh(value) : value;
    }
    for (long c = 0; c < POLICY_CHOICES; c++) {
        long best = -1;
        float best_score = 0;
        for (long i = 0; i < policy_choices[c].count; i++) {
            long entry = policy_choices[c].first + i;
            float score = outputs[POLICY_REALS + entry] + (noise ? noise[POLICY_REALS + entry] : 0.0f);
            if ((!mask || mask[entry]) && (best < 0 || score > best_score)) best = i, best_score = score;
        }
        decision[POLICY_REALS + c] = best < 0 ? 0 : (double)best;
    }
}

/* A state is: whether the episode has started, the steps left to hold the decision, the decision, the stack, for a
   policy with a clock the decisions so far, and any recurrent state. */
static inline const double *policy_remember(const double *observation, const unsigned char *mask, const float *noise,
                                            double *state) {
    double *decision = state + 2, *stack = decision + POLICY_ACTION_LEN;
    int keeps = state[0] != 0 && state[1] > 0;
    for (long c = 0; keeps && mask && c < POLICY_CHOICES; c++) {
        double index = policy_clamp(decision[POLICY_REALS + c], 0, (double)(policy_choices[c].count - 1));
        keeps = mask[policy_choices[c].first + (long)index];
    }
    if (keeps) {
        state[1] -= 1;
        return decision;
    }
    double *newest = stack + POLICY_STACK_LEN - POLICY_FRAME_LEN, *hidden = stack + POLICY_STACK_LEN + POLICY_CLOCK;
    for (long i = POLICY_FRAME_LEN; i < POLICY_STACK_LEN; i++) stack[i - POLICY_FRAME_LEN] = stack[i];
    policy_view(observation, state[0] != 0 ? decision : NULL, newest);
    for (long i = 0; state[0] == 0 && i < POLICY_STACK_LEN; i++) stack[i] = newest[i % POLICY_FRAME_LEN];
    for (long u = 0; state[0] == 0 && u < POLICY_MEMORY; u++) hidden[u] = 0;
    if (POLICY_CLOCK) stack[POLICY_STACK_LEN] = state[0] != 0 ? stack[POLICY_STACK_LEN] + 1 : 0;
    state[0] = 1;
    state[1] = POLICY_REPEAT - 1;
    policy_decide(observation, stack, hidden, mask, noise, decision);
    return decision;
}

static inline void policy_act(size_t batch, const double *observations, const unsigned char *masks, const float *noise,
                              double *states, double *actions) {
    for (size_t row = 0; row < batch; row++) {
        const double *observation = observations + row * POLICY_OBSERVATION_LEN;
        const unsigned char *mask = masks ? masks + row * POLICY_MASK_LEN : NULL;
        const float *draws = noise && POLICY_NOISE_LEN > 0 ? noise + row * POLICY_NOISE_LEN : NULL;
        double fresh[POLICY_ACTION_LEN], *action = actions + row * POLICY_ACTION_LEN;
        const double *decision = fresh;
        if (POLICY_STATE_LEN > 0) {
            decision = policy_remember(observation, mask, draws, states + row * POLICY_STATE_LEN);
        } else {
            double frame[POLICY_FRAME_LEN];
            policy_view(observation, NULL, frame);
            policy_decide(observation, frame, NULL, mask, draws, fresh);
        }
        for (long r = 0; r < POLICY_REALS; r++) {
            double value = policy_reals[r].centre + policy_reals[r].scale * decision[r];
            if (policy_reals[r].integer) value = policy_round(value);
            action[policy_reals[r].slot] = policy_clamp(value, policy_reals[r].low, policy_reals[r].high);
        }
        for (long c = 0; c < POLICY_CHOICES; c++)
            action[policy_choices[c].slot] = policy_choices[c].start + decision[POLICY_REALS + c];
    }
}

#endif
