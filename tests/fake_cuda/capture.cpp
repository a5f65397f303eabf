// The rules of graph capture. A captured graph keeps its accesses and its user objects.

#include <algorithm>

#include "state.hpp"

namespace fake_cuda {

void invalidate(Capture& capture, cudaError_t error) {
  capture.invalidated = true;
  throw Refusal{error};
}

void forbid_capture(const Stream& stream) {
  check_implicit_capture(stream, /*invalidates=*/true);
  if (stream.capture != nullptr) invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
}

void unsafe_call() {
  const ThreadState& thread = this_thread();
  if (thread.capture_mode == cudaStreamCaptureModeRelaxed) return;
  for (const auto& capture : state().captures) {
    const bool forbids = capture->thread == thread.id
                             ? capture->mode != cudaStreamCaptureModeRelaxed
                             : capture->mode == cudaStreamCaptureModeGlobal &&
                                   thread.capture_mode == cudaStreamCaptureModeGlobal;
    if (forbids) invalidate(*capture, cudaErrorStreamCaptureUnsupported);
  }
}

void check_implicit_capture(const Stream& stream, bool invalidates) {
  if (stream.kind != Stream::Kind::legacy) return;
  for (const auto& capture : state().captures) {
    const Stream& origin = *capture->origin;
    if (origin.device != stream.device || origin.kind != Stream::Kind::blocking) continue;
    capture->invalidated |= invalidates;
    throw Refusal{cudaErrorStreamCaptureImplicit};
  }
}

cudaStreamCaptureStatus capture_status(cudaStream_t handle) {
  const StreamPtr stream = find_stream(handle);
  check_implicit_capture(*stream, /*invalidates=*/false);
  if (stream->capture == nullptr) return cudaStreamCaptureStatusNone;
  return stream->capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                      : cudaStreamCaptureStatusActive;
}

void end_capture(Capture& capture) {
  capture.ended = true;
  for (const StreamPtr& stream : capture.streams) stream->capture.reset();
  capture.streams.clear();
  auto& captures = state().captures;
  captures.erase(std::find_if(captures.begin(), captures.end(),
                              [&](const auto& entry) { return entry.get() == &capture; }));
}

void retire_graphs() {
  auto& graphs = state().graphs;
  for (auto entry = graphs.begin(); entry != graphs.end();) {
    const Graph& graph = entry->second;
    if (!graph.destroyed ||
        !std::all_of(graph.launches.begin(), graph.launches.end(), std::mem_fn(&Mark::reached))) {
      ++entry;
      continue;
    }
    for (const UserObject& object : graph.objects) object.destroy(object.data);
    entry = graphs.erase(entry);
  }
}

namespace {

Graph& find_graph(cudaGraph_t handle) {
  const auto found = state().graphs.find(handle);
  require_valid(found != state().graphs.end() && !found->second.destroyed,
                "use of a destroyed or unknown graph");
  return found->second;
}

UserObject take_object(cudaUserObject_t handle) {
  const auto node = state().user_objects.extract(handle);
  require_valid(!node.empty(), "use of a released user object");
  return node.mapped();
}

}  // namespace
}  // namespace fake_cuda

using namespace fake_cuda;

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return entry_point(__func__, [&] {
    const StreamPtr stream = find_stream(handle);
    require(stream->kind != Stream::Kind::legacy, cudaErrorStreamCaptureUnsupported);
    require(stream->capture == nullptr, cudaErrorIllegalState);
    stream->capture = std::make_shared<Capture>();
    stream->capture->thread = this_thread().id;
    stream->capture->mode = mode;
    stream->capture->graph = new_handle<cudaGraph_t>();
    state().graphs[stream->capture->graph];
    stream->capture->origin = stream.get();
    stream->capture->streams = {stream};
    state().captures.push_back(stream->capture);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return entry_point(__func__, [&] {
    *graph = nullptr;
    const StreamPtr stream = find_stream(handle);
    const std::shared_ptr<Capture> capture = stream->capture;
    require(capture != nullptr, cudaErrorIllegalState);
    require(capture->origin == stream.get(), cudaErrorStreamCaptureUnmatched);
    end_capture(*capture);
    find_graph(capture->graph).destroyed = capture->invalidated || !capture->unjoined.empty();
    require(!capture->invalidated, cudaErrorStreamCaptureInvalidated);
    require(capture->unjoined.empty(), cudaErrorStreamCaptureUnjoined);
    *graph = capture->graph;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return entry_point(__func__, [&] { find_graph(graph).destroyed = true; });
}

// An executable is its graph under another name, and is not destroyed by itself.
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return entry_point(__func__, [&] {
    find_graph(graph);
    *executable = reinterpret_cast<cudaGraphExec_t>(graph);
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t /*executable*/) {
  return entry_point(__func__, [] {});
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return entry_point(__func__, [&] {
    Graph& graph = find_graph(reinterpret_cast<cudaGraph_t>(executable));
    for (const Access& access : graph.accesses) require_accessible(access.address, access.bytes);
    Operation launch;
    launch.accesses = graph.accesses;
    merge(graph.launches, {enqueue(find_stream(stream), std::move(launch))});
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*dependencies*/,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** /*edges*/,
#endif
                                     std::size_t* /*count*/) {
  return entry_point("cudaStreamGetCaptureInfo", [&] {
    *status = capture_status(handle);
    if (*status != cudaStreamCaptureStatusActive) return;
    *graph = find_stream(handle)->capture->graph;
    *id = address_of(*graph);
  });
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags) {
  return entry_point(__func__, [&] {
    require(references == 1 && flags == cudaUserObjectNoDestructorSync);
    *object = new_handle<cudaUserObject_t>();
    state().user_objects[*object] = {data, destroy};
  });
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned /*count*/) {
  return entry_point(__func__, [&] {
    const UserObject released = take_object(object);
    released.destroy(released.data);
  });
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  return entry_point(__func__, [&] {
    require(count == 1 && flags == cudaGraphUserObjectMove);
    find_graph(graph).objects.push_back(take_object(object));
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return entry_point(__func__, [&] { *status = capture_status(handle); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return entry_point(__func__, [&] { std::swap(*mode, this_thread().capture_mode); });
}
