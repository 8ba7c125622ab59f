/* The chaotic actor-critic as a plain compiled loop, one seed after another.
 * It is the speed yardstick (one core), and an independent source of success rates.
 *
 *   gcc -O3 -march=native -ffast-math chaos_loop.c -o chaos_loop -lm
 *   ./chaos_loop RECURRENT_RANGE REFRACTORINESS EPISODES MAX_STEPS SEEDS
 *
 * Standard output: one CSV row a seed. Standard error: training steps per CPU second.
 */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { HIDDEN = 100, PADDED = 104, INPUTS = 7, CRITIC = 10, EPISODE_LIMIT = 1000, EVAL_EPISODES = 100 };

static uint64_t rng;
static float refractoriness, px, py, gx, gy;
static float w_rec[HIDDEN][PADDED] __attribute__((aligned(32)));
static float w_in[INPUTS][PADDED] __attribute__((aligned(32)));
static float w_out[2][PADDED], trace_in[INPUTS][PADDED], trace_out[2][PADDED];
static float drive[PADDED], fatigue[PADDED], out[PADDED], change[PADDED], action[2];
static float v_in[CRITIC][INPUTS], v_out[CRITIC];

static float uniform(float range) {
  rng ^= rng << 13, rng ^= rng >> 7, rng ^= rng << 17;
  return ((rng >> 40) * (2.f / 16777216.f) - 1) * range;
}

static inline float sigmoid(float x) { return 1.f / (1.f + expf(-x)); }

static void observe(float *x) {
  float dx = gx - px, dy = gy - py, d = sqrtf(dx * dx + dy * dy) + 1e-9f;
  float wall[4] = {10 + px, 10 - px, 10 + py, 10 - py};
  x[0] = 1 - d / 28.284271f, x[1] = dx / d, x[2] = dy / d;
  for (int k = 0; k < 4; k++) x[3 + k] = expf(-wall[k] / 2);
}

static float value(const float *x, float *h) {
  float sum = 0;
  for (int j = 0; j < CRITIC; j++) {
    float u = 0;
    for (int i = 0; i < INPUTS; i++) u += v_in[j][i] * x[i];
    h[j] = sigmoid(u) - .5f, sum += v_out[j] * h[j];
  }
  return sigmoid(sum) - .5f;
}

static void init(int seed, float recurrent_range) {
  rng = 0x9E3779B97F4A7C15ULL * (seed + 1001);
  for (int k = 0; k < 9; k++) uniform(1);
  for (int j = 0; j < HIDDEN; j++) {
    for (int i = 0; i < HIDDEN; i++) w_rec[i][j] = uniform(recurrent_range);
    for (int i = 0; i < INPUTS; i++) w_in[i][j] = uniform(1);
    w_out[0][j] = uniform(1), w_out[1][j] = uniform(1);
  }
  for (int j = 0; j < CRITIC; j++) {
    v_out[j] = uniform(1);
    for (int i = 0; i < INPUTS; i++) v_in[j][i] = uniform(1);
  }
}

static void act(const float *x) {
  float sum[PADDED] = {0};
  for (int i = 0; i < HIDDEN; i++)
    for (int j = 0; j < PADDED; j++) sum[j] += w_rec[i][j] * out[i];
  for (int i = 0; i < INPUTS; i++)
    for (int j = 0; j < PADDED; j++) sum[j] += w_in[i][j] * x[i];
  for (int j = 0; j < PADDED; j++) {
    drive[j] = .2f * drive[j] + .8f * sum[j];
    fatigue[j] = .9f * fatigue[j] - .1f * refractoriness * out[j];
    float next = sigmoid(2 * (drive[j] + fatigue[j]));
    change[j] = next - out[j], out[j] = next;
  }
  for (int j = HIDDEN; j < PADDED; j++) out[j] = change[j] = 0;
  for (int i = 0; i < INPUTS; i++)
    for (int j = 0; j < PADDED; j++) trace_in[i][j] = (1 - fabsf(change[j])) * trace_in[i][j] + change[j] * x[i];
  for (int k = 0; k < 2; k++) {
    float u = 0;
    for (int j = 0; j < PADDED; j++) u += w_out[k][j] * out[j];
    float next = sigmoid(u) - .5f, d = next - action[k];
    action[k] = next;
    for (int j = 0; j < PADDED; j++) trace_out[k][j] = (1 - fabsf(d)) * trace_out[k][j] + d * out[j];
  }
}

static void learn(const float *x, const float *x_next, float reward, int reached) {
  float h[CRITIC], h_next[CRITIC], v = value(x, h);
  float td = reward + (reached ? 0 : .96f * value(x_next, h_next)) - v, delta = td * (.25f - v * v);
  for (int j = 0; j < CRITIC; j++) {
    float back = delta * v_out[j] * (.25f - h[j] * h[j]);
    v_out[j] += delta * h[j];
    for (int i = 0; i < INPUTS; i++) v_in[j][i] += back * x[i];
  }
  for (int i = 0; i < INPUTS; i++)
    for (int j = 0; j < PADDED; j++) w_in[i][j] += .01f * td * trace_in[i][j];
  for (int k = 0; k < 2; k++)
    for (int j = 0; j < PADDED; j++) w_out[k][j] += .01f * td * trace_out[k][j];
}

/* Returns the episode's length. */
static int episode(int learning) {
  memset(drive, 0, sizeof drive), memset(fatigue, 0, sizeof fatigue), memset(out, 0, sizeof out);
  memset(action, 0, sizeof action), memset(trace_in, 0, sizeof trace_in), memset(trace_out, 0, sizeof trace_out);
  do px = uniform(9.5f), py = uniform(9.5f), gx = uniform(9), gy = uniform(9);
  while (hypotf(px - gx, py - gy) < 1.5f);
  float x[INPUTS], x_next[INPUTS];
  observe(x);
  for (int t = 1;; t++) {
    act(x);
    float scale = fmaxf(fabsf(action[0]), fabsf(action[1])) / (hypotf(action[0], action[1]) + 1e-12f), reward = 0;
    px += action[0] * scale, py += action[1] * scale;
    if (fabsf(px) > 9.5f || fabsf(py) > 9.5f)
      reward = -.01f, px = fmaxf(-9.5f, fminf(9.5f, px)), py = fmaxf(-9.5f, fminf(9.5f, py));
    int reached = hypotf(px - gx, py - gy) < 1.5f;
    observe(x_next);
    if (learning) learn(x, x_next, reached ? .4f : reward, reached);
    if (reached || t == EPISODE_LIMIT) return t;
    memcpy(x, x_next, sizeof x);
  }
}

int main(int argc, char **argv) {
  if (argc != 6) return fputs("usage: chaos_loop RECURRENT_RANGE REFRACTORINESS EPISODES MAX_STEPS SEEDS\n", stderr), 2;
  refractoriness = atof(argv[2]);
  long episodes = atol(argv[3]), max_steps = atol(argv[4]), total = 0;
  double seconds = 0;
  puts("seed,episodes,steps,eval_length");
  for (int seed = 0; seed < atoi(argv[5]); seed++) {
    init(seed, atof(argv[1]));
    long done = 0, steps = 0, eval_steps = 0;
    clock_t start = clock();
    for (; done < episodes && steps < max_steps; done++) steps += episode(1);
    seconds += (double)(clock() - start) / CLOCKS_PER_SEC, total += steps;
    for (int e = 0; e < EVAL_EPISODES; e++) eval_steps += episode(0);
    printf("%d,%ld,%ld,%.2f\n", seed, done, steps, (double)eval_steps / EVAL_EPISODES);
  }
  fprintf(stderr, "%.0f steps/s\n", total / seconds);
}
