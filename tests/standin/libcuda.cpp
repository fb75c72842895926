// A stand-in for the CUDA driver, for tests on machines with no GPU. It says nothing about speed.
//
// It is as lazy as the driver's rules allow: queued work runs only when something waits for it. So a
// missing wait, or memory that is reused too early, gives wrong bytes every time. The kernel is the
// real source, compiled for the host.
//
// STANDIN_SKIP=host|copy|caller ignores one kind of wait, as if tarfeed had left it out.
// STANDIN_DEVICES sets the number of devices, and STANDIN_MEMORY the size of the largest allocation.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>

namespace {
struct Dim {
  unsigned x, y;
} blockIdx, blockDim, gridDim, threadIdx;
}  // namespace
#define __device__
#define __global__
#include "../../gpu/kernels/convert.cu"

namespace {

enum Status { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_FOUND = 500 };

struct Stream {
  std::deque<std::function<void()>> queue;
  size_t done = 0;
  bool copies_from_host = false;

  size_t queued() const { return done + queue.size(); }
  void run_until(size_t count) {
    for (; done < count; ++done) {
      queue.front()();
      queue.pop_front();
    }
  }
};

struct Event {
  Stream* stream = nullptr;
  size_t count = 0;

  void wait() const {
    if (stream) stream->run_until(count);
  }
};

// Streams are never freed, since events may point to them; nor are these, since threads may outlive main.
auto& driver = *new std::mutex;
auto& streams = *new std::deque<Stream>(1);
auto& pinned = *new std::map<uintptr_t, size_t>;
auto& device = *new std::map<uintptr_t, size_t>;
std::string& loaded_ptx = *new std::string;
thread_local int context_depth = 0;

long setting(const char* name, long fallback) { return getenv(name) ? atol(getenv(name)) : fallback; }
bool skips(const char* wait) { return getenv("STANDIN_SKIP") && !strcmp(getenv("STANDIN_SKIP"), wait); }
Stream& named(Stream* stream) { return stream ? *stream : streams[0]; }

bool holds(const std::map<uintptr_t, size_t>& memory, uintptr_t start, size_t size) {
  auto after = memory.upper_bound(start);
  return after != memory.begin() && start + size <= std::prev(after)->first + std::prev(after)->second;
}

void require_live(uintptr_t start, size_t size) {
  if (holds(device, start, size)) return;
  fputs("stand-in: queued work touched device memory that is freed or too small\n", stderr);
  abort();
}

Status allocate(std::map<uintptr_t, size_t>& memory, uintptr_t* start, size_t size) {
  if (size == 0) return INVALID_VALUE;
  if (size > size_t(setting("STANDIN_MEMORY", 1L << 40))) return OUT_OF_MEMORY;
  *start = uintptr_t(memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xAB, size));
  memory[*start] = size;
  return OK;
}

Status release(std::map<uintptr_t, size_t>& memory, uintptr_t start) {
  if (!memory.count(start)) return INVALID_VALUE;
  explicit_bzero((void*)start, memory[start]);
  free((void*)start);
  memory.erase(start);
  return OK;
}

using Launch = void (*)(uintptr_t* addresses, unsigned* sizes);

template <typename Element, auto kernel>
void launch(uintptr_t* addresses, unsigned* sizes) {
  kernel((unsigned char*)addresses[0], (Element*)addresses[1], (Element*)addresses[2], sizes[0], sizes[1],
         sizes[2], sizes[3]);
}

}  // namespace

#define IN_CONTEXT                                \
  if (context_depth == 0) return INVALID_CONTEXT; \
  std::lock_guard<std::mutex> lock(driver)

extern "C" {

Status cuInit(unsigned) { return setting("STANDIN_DEVICES", 1) ? OK : NO_DEVICE; }
Status cuDeviceGetCount(int* count) { return *count = setting("STANDIN_DEVICES", 1), OK; }
Status cuDeviceGet(int* handle, int ordinal) { return *handle = ordinal, OK; }
Status cuDeviceGetName(char* name, int size, int) { return snprintf(name, size, "stand-in, not a GPU"), OK; }
Status cuDevicePrimaryCtxRetain(void** context, int) { return *context = &driver, OK; }
Status cuDevicePrimaryCtxRelease_v2(int) { return OK; }
Status cuCtxPushCurrent_v2(void*) { return ++context_depth, OK; }
Status cuCtxPopCurrent_v2(void**) { return --context_depth, OK; }
Status cuThreadExchangeStreamCaptureMode(int*) { return OK; }
Status cuGetErrorString(Status status, const char** words) {
  *words = status == NO_DEVICE ? "no device" : status == OUT_OF_MEMORY ? "out of memory" : "refused";
  return OK;
}

Status cuMemHostAlloc(uintptr_t* start, size_t size, unsigned) { IN_CONTEXT; return allocate(pinned, start, size); }
Status cuMemAlloc_v2(uintptr_t* start, size_t size) { IN_CONTEXT; return allocate(device, start, size); }
Status cuMemFreeHost(uintptr_t start) { IN_CONTEXT; return release(pinned, start); }
Status cuMemFree_v2(uintptr_t start) { IN_CONTEXT; return release(device, start); }

Status cuStreamCreate(Stream** stream, unsigned) { IN_CONTEXT; return *stream = &streams.emplace_back(), OK; }
Status cuStreamDestroy_v2(Stream*) { IN_CONTEXT; return OK; }
Status cuStreamSynchronize(Stream* stream) { IN_CONTEXT; return named(stream).run_until(named(stream).queued()), OK; }
Status cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  IN_CONTEXT;
  if (!skips(named(stream).copies_from_host ? "copy" : "caller")) {
    named(stream).queue.push_back([as_recorded = *event] { as_recorded.wait(); });
  }
  return OK;
}

Status cuEventCreate(Event** event, unsigned) { IN_CONTEXT; return *event = new Event, OK; }
Status cuEventDestroy_v2(Event* event) { IN_CONTEXT; return delete event, OK; }
Status cuEventRecord(Event* event, Stream* stream) {
  IN_CONTEXT;
  return *event = {&named(stream), named(stream).queued()}, OK;
}
Status cuEventSynchronize(Event* event) {
  IN_CONTEXT;
  if (!(skips("host") && event->stream && event->stream->copies_from_host)) event->wait();
  return OK;
}

Status cuMemcpyHtoDAsync_v2(uintptr_t to, const char* from, size_t size, Stream* stream) {
  IN_CONTEXT;
  named(stream).copies_from_host = true;
  // The driver takes its own copy of memory that is not pinned.
  std::string own(from, holds(pinned, uintptr_t(from), size) ? 0 : size);
  named(stream).queue.push_back([=] { require_live(to, size), memcpy((void*)to, own.empty() ? from : own.data(), size); });
  return OK;
}
Status cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t size, Stream* stream) {
  IN_CONTEXT;
  named(stream).queue.push_back([=] { require_live(from, size), memcpy((void*)to, (void*)from, size); });
  return OK;
}

Status cuModuleLoadData(void** module, const char* ptx) { IN_CONTEXT; return loaded_ptx = ptx, *module = &loaded_ptx, OK; }
Status cuModuleUnload(void*) { IN_CONTEXT; return OK; }
Status cuModuleGetFunction(Launch* function, void*, const char* name) {
  IN_CONTEXT;
  const std::map<std::string, Launch> kernels = {{"convert_1", launch<unsigned char, convert_1>},
                                                 {"convert_2", launch<unsigned short, convert_2>},
                                                 {"convert_4", launch<unsigned int, convert_4>}};
  if (!kernels.count(name) || loaded_ptx.find(".entry " + std::string(name) + "(") == std::string::npos) return NOT_FOUND;
  return *function = kernels.at(name), OK;
}
Status cuLaunchKernel(Launch function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned, Stream* stream, void** arguments, void**) {
  IN_CONTEXT;
  if (!grid_x || !grid_y || grid_y > 65535 || !block_x || block_x > 1024 || grid_z * block_y * block_z != 1) {
    return INVALID_VALUE;
  }
  uintptr_t addresses[3];
  unsigned sizes[4];
  for (int n = 0; n < 3; ++n) addresses[n] = *(uintptr_t*)arguments[n];
  for (int n = 0; n < 4; ++n) sizes[n] = *(unsigned*)arguments[3 + n];
  named(stream).queue.push_back([=]() mutable {
    require_live(addresses[0], size_t(sizes[0]) * sizes[1] * sizes[2]);
    require_live(addresses[2], 256 * sizes[2]);
    gridDim = {grid_x, grid_y}, blockDim = {block_x, 1};
    for (blockIdx.y = 0; blockIdx.y < grid_y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < grid_x; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < block_x; ++threadIdx.x) function(addresses, sizes);
  });
  return OK;
}

// Not the driver's: how many allocations are live, for tests of leaks.
size_t standin_allocations() {
  std::lock_guard<std::mutex> lock(driver);
  return pinned.size() + device.size();
}
}
