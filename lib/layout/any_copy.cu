#include <allocbench/layout/any_copy.hpp>
#include <allocbench/layout/detail/any_cast.cuh>
#include <allocbench/layout/detail/checks.hpp>
#include <allocbench/layout/detail/kernels.cuh>
#include <allocbench/layout/transfer.hpp>
#include <allocbench/tensor/detail/stretch_copy.cuh>

namespace allocbench {
namespace {

void run_any(const detail::CopyJob& job, ElementType to, ElementType from, StreamRef stream) {
  if (to == from) return detail::run_move<1>(job, stream);
  detail::with_cast(to, from, [&](auto cast) { detail::run_job(job, cast, stream); });
}

}  // namespace

const detail::TransferKernels detail::any_transfer_kernels{run_any, detail::copy_stretches};

void copy_any(const Strided<void>& to, ElementType to_type, const Strided<const void>& from,
              ElementType from_type, StreamRef stream) {
  const auto job = detail::checked_job(to, width_of(to_type), from, width_of(from_type),
                                       /*keeps_type=*/to_type == from_type, stream);
  if (!job) return;
  const DeviceGuard guard{stream.device()};
  run_any(*job, to_type, from_type, stream);
}

}  // namespace allocbench
