/* An NVML with two H100s. Like the real one, it takes no notice of CUDA_VISIBLE_DEVICES. */

#include <stdio.h>

static char cards[2];

int nvmlInit(void) { return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = sizeof cards; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, char **card) { *card = cards + index; return 0; }
int nvmlDeviceGetName(char *card, char *name, unsigned size) { snprintf(name, size, "NVIDIA H100 80GB HBM3"); return 0; }
int nvmlDeviceGetCudaComputeCapability(char *card, int *major, int *minor) { *major = 9; *minor = 0; return 0; }

int nvmlDeviceGetMemoryInfo(char *card, unsigned long long total_free_used[3]) {
    total_free_used[0] = total_free_used[1] = 81559ULL << 20;
    total_free_used[2] = 0;
    return 0;
}
