#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include <allocbench/pool/detail/captures.hpp>
#include <allocbench/system/invariant.hpp>

namespace allocbench::detail {

/// The work that one stream, or one graph, may still do on memory that has been freed.
///
/// It starts open, and then takes in the stream's later frees too. Once sealed it stands for a
/// fixed point of the stream, so a copy of it can be awaited with no lock.
class StreamWork {
 public:
  enum class State {
    done,
    followed,   ///< On a Stream, which is kept alive and gets an event only if someone asks.
    recorded,   ///< Up to an event. A raw handle needs one at once, as it may be destroyed.
    untracked,  ///< Only a wait for the whole GPU shows that it is done.
    graph,      ///< For as long as the graph lives.
  };
  using Pointer = std::shared_ptr<StreamWork>;

  /// No stream has this id.
  static constexpr StreamId unknown_stream = ~StreamId{0};

  explicit StreamWork(StreamId stream = unknown_stream, State state = State::done)
      : state_(state), stream_(stream) {}
  static Pointer untracked() {
    return std::make_shared<StreamWork>(unknown_stream, State::untracked);
  }
  static Pointer of(std::shared_ptr<const Graph> graph) {
    Pointer work = std::make_shared<StreamWork>(graph->id, State::graph);
    work->graph_ = std::move(graph);
    return work;
  }
  /// What has been queued on a stream that is alive, but is not the caller's.
  static Pointer so_far_on(StreamRef stream) {
    // To ask for its id could ruin a capture. This is no stream's, and only sorts the work.
    const StreamId name = reinterpret_cast<std::uintptr_t>(stream.get()) | (StreamId{1} << 62);
    Pointer work = std::make_shared<StreamWork>(name, State::recorded);
    work->is_sealed_ = true;
    return try_record(work->event_, stream) != Progress::unknown ? work : untracked();
  }

  StreamId stream() const noexcept { return stream_; }
  bool is_sealed() const noexcept { return is_sealed_; }
  bool is_followed() const noexcept { return state_ == State::followed; }
  bool is_untracked() const noexcept { return state_ == State::untracked; }
  bool is_held_by_graph() const noexcept { return state_ == State::graph && graph_->is_alive(); }
  /// Whether later frees on the stream are covered with no further call.
  bool covers_more() const noexcept { return covers_more_; }

  /// Covers all that the stream has queued, even if this throws. A raw handle must be the caller's.
  void note(StreamRef stream, const Captures* captures = nullptr) {
    ALLOCBENCH_INVARIANT(!is_sealed_ && state_ != State::graph);
    if (is_followed()) return;
    state_ = State::untracked;
    captures_ = captures;
    followed_ = share(stream);
    covers_more_ = followed_ != nullptr;
    if (!followed_) record(event_, stream);
    state_ = followed_ ? State::followed : State::recorded;
  }

  /// Covers all that the stream has queued and will queue, with no event.
  void skip_events() noexcept {
    ALLOCBENCH_INVARIANT(!is_sealed_ && !is_followed());
    state_ = State::untracked;
    covers_more_ = true;
  }
  void stop_skipping() noexcept { covers_more_ = is_followed(); }

  /// `is_callers` says that the stream is the caller's own, which may be touched in a scope too.
  void seal(bool is_callers = false) {
    if (is_followed())
      state_ = ask(is_callers) != Progress::unknown ? State::recorded : State::untracked;
    followed_.reset();
    is_sealed_ = true;
    covers_more_ = false;
  }

  bool is_done() {
    if (is_followed()) return ask() == Progress::done;
    if (state_ == State::recorded) return event_->is_gone() || event_->is_done();
    return !is_untracked() && !is_held_by_graph();
  }

  /// Makes the caller's stream wait for this work. False if that cannot be arranged now.
  bool order_before(StreamRef stream) {
    if (!is_followed() && state_ != State::recorded) return is_done();
    if (is_followed() && ask() == Progress::unknown) return false;
    event_->order_before(stream);
    return true;
  }

  /// Blocks the host, unless the work is untracked or a graph's.
  void wait() const {
    ALLOCBENCH_INVARIANT(is_sealed_);
    if (state_ == State::recorded && !event_->is_gone()) event_->synchronize();
  }
  /// For sealed work that has been awaited.
  void finish() noexcept {
    ALLOCBENCH_INVARIANT(is_sealed_ && !is_held_by_graph());
    state_ = State::done;
    event_.reset();
  }

 private:
  /// Brings the event up to date with a followed stream. See Note [Captures].
  Progress ask(bool is_callers = false) {
    if (!is_callers && captures_ != nullptr && captures_->scope()) return Progress::unknown;
    return try_record(event_, StreamRef{*followed_});
  }

  bool covers_more_ = false;
  bool is_sealed_ = false;
  State state_;
  StreamId stream_;
  std::shared_ptr<StreamState> followed_;
  const Captures* captures_ = nullptr;
  std::shared_ptr<Event> event_;
  std::shared_ptr<const Graph> graph_;
};

}  // namespace allocbench::detail
