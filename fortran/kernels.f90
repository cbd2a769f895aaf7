!> The one module that f2py sees. Python validates and allocates; nothing here prints or stops.
!>
!> Arrays have explicit shapes, which f2py needs. `n` is a multiple of the generator's lanes.
!> Work arrays start as zeros.
module kernels
   use, intrinsic :: iso_fortran_env, only: int64, real64
   implicit none (type, external)
   private
   public :: sizes, seed, words, normals, advection, advance, advance_diagonal, &
             advance_euler_totals, sum_frames, sum_series

contains

   subroutine sizes(lane_count, stream_length)
      use spde_random, only: lanes, stream_size
      integer(int64), intent(out) :: lane_count, stream_length

      lane_count = lanes
      stream_length = stream_size
   end subroutine sizes

   subroutine seed(key, first, streams, ns, paths)
      use spde_random, only: seed_stream
      integer(int64), intent(in) :: key(3), first, ns, paths
      integer(int64), intent(inout) :: streams(ns, paths)
      !f2py threadsafe
      integer(int64) :: path

      do path = 1, paths
         call seed_stream(key, first + path - 1, streams(:, path))
      end do
   end subroutine seed

   subroutine words(stream, bits, ns, n)
      use spde_random, only: lanes, fill_words
      integer(int64), intent(in) :: ns, n
      integer(int64), intent(inout) :: stream(ns), bits(n)

      call fill_words(stream, n/lanes, bits)
   end subroutine words

   subroutine normals(streams, z, ns, n, paths)
      use spde_random, only: lanes, fill_normals
      integer(int64), intent(in) :: ns, n, paths
      integer(int64), intent(inout) :: streams(ns, paths)
      real(real64), intent(inout) :: z(n, paths)
      !f2py threadsafe
      integer(int64) :: path

      do path = 1, paths
         call fill_normals(streams(:, path), n/lanes, z(:, path))
      end do
   end subroutine normals

   subroutine advection(modes, area, wavenumbers, amplitudes, rows, columns, values, total, &
                        terms, capacity)
      use spde_advection, only: list_entries
      integer(int64), intent(in) :: terms, capacity, modes(2), wavenumbers(2, terms)
      real(real64), intent(in) :: area, amplitudes(terms)
      integer(int64), intent(inout) :: rows(capacity), columns(capacity)
      real(real64), intent(inout) :: values(capacity)
      integer(int64), intent(out) :: total
      !f2py threadsafe

      call list_entries(modes, area, wavenumbers, amplitudes, capacity, rows, columns, values, &
                        total)
   end subroutine advection

   !> Advance each state by `steps` frames. The first stencil steps, and the next `couplings` make
   !> the regressors of `sums`. Sums are skipped if `pairs` is 0. Unless `nk` is 0, `kept` gets
   !> each frame's values at `places`, times `scales`.
   subroutine advance(indices, values, couplings, weights, substeps, noisy, steps, states, &
                      streams, given, places, scales, kept, sums, frames, noise, stages, &
                      series, ni, nv, draws, terms, n, paths, ns, ng, nm, nk, pairs, width, &
                      block, ahead, nw)
      use spde_fused, only: run_steps
      use spde_stencil, only: stencil, view_stencils
      use spde_sums, only: add_frames
      integer(int64), intent(in) :: ni, nv, draws, terms, n, paths, ns, ng, nm, nk, pairs
      integer(int64), intent(in) :: width, block, ahead, nw, couplings, substeps, noisy, steps
      integer(int64), intent(in), target :: indices(ni)
      real(real64), intent(in), target :: values(nv)
      integer(int64), intent(in) :: places(nm)
      real(real64), intent(in) :: weights(draws, terms), given(n, ng), scales(nm)
      integer(int64), intent(inout) :: streams(ns, paths)
      real(real64), intent(inout) :: states(n, paths), kept(nm, nk, paths), sums(n, pairs, paths)
      real(real64), intent(inout) :: frames(width, block), noise(n, draws, ahead)
      real(real64), intent(inout) :: stages(width, 6), series(nw)
      !f2py threadsafe
      type(stencil) :: stencils(0:couplings)
      integer(int64) :: halo, path, done, count, t

      halo = (width - n)/2
      call view_stencils(n, halo, indices, values, stencils)
      do path = 1, paths
         frames(halo + 1:halo + n, 1) = states(:, path)
         do done = 0, steps - 1, block - 1
            count = min(block - 1, steps - done)
            call run_steps(stencils(0), weights, substeps, noisy /= 0, done == 0, &
                           done + count == steps, streams(:, path), given(:, done*substeps + 1:), &
                           count, frames, noise, stages(:, 1:5))
            if (pairs > 0) call add_frames(stencils(1:), n, halo, count, frames, stages(:, 6), &
                                           series, sums(:, :, path))
            do t = 1, min(count, nk)
               kept(:, done + t, path) = scales*frames(halo + places, t + 1)
            end do
            frames(:, 1) = frames(:, count + 1)
         end do
         states(:, path) = frames(halo + 1:halo + n, 1)
      end do
   end subroutine advance

   !> `run_diagonal` for each state. `change`, `spread` and `given` serve all paths, or have a part
   !> for each. `work` has n + 1024 values.
   subroutine advance_diagonal(change, spread, given, substeps, noisy, steps, start, window, &
                               states, streams, places, scales, kept, sums, work, n, nc, pc, &
                               nd, pd, ng, pg, paths, ns, nm, nk, windows, nw)
      use spde_diagonal, only: piece, run_diagonal
      integer(int64), intent(in) :: n, nc, pc, nd, pd, ng, pg, paths, ns, nm, nk, windows, nw
      integer(int64), intent(in) :: substeps, noisy, steps, start, window, places(nm)
      real(real64), intent(in) :: change(n, nc, pc), spread(n, nd, pd), given(n, ng, pg), scales(nm)
      integer(int64), intent(inout) :: streams(ns, paths)
      real(real64), intent(inout) :: states(n, paths), kept(nm, nk, paths), work(nw)
      real(real64), intent(inout) :: sums(n, 3, windows, paths)
      !f2py threadsafe
      integer(int64) :: path

      do path = 1, paths
         call run_diagonal(n, change(:, :, min(path, pc)), spread(:, :, min(path, pd)), &
                           given(:, :, min(path, pg)), noisy /= 0, substeps, steps, start, window, &
                           streams(:, path), states(:, path), work(piece + 1:), work(:piece), &
                           sums(:, :, :, path), places, scales, kept(:, :, path))
      end do
   end subroutine advance_diagonal

   subroutine advance_euler_totals(indices, values, rates, active, steps, states, streams, &
                                   totals, frames, noise, ni, nv, n, paths, ns, width, nt)
      use spde_fused, only: run_euler_totals
      use spde_stencil, only: stencil, view_stencils
      integer(int64), intent(in) :: ni, nv, n, paths, ns, width, nt, active, steps
      integer(int64), intent(in), target :: indices(ni)
      real(real64), intent(in), target :: values(nv)
      real(real64), intent(in) :: rates(2)
      integer(int64), intent(inout) :: streams(ns, paths)
      real(real64), intent(inout) :: states(n, paths), totals(nt, paths)
      real(real64), intent(inout) :: frames(width, 2), noise(n)
      !f2py threadsafe
      type(stencil) :: stencils(1)
      integer(int64) :: halo, path

      halo = (width - n)/2
      call view_stencils(n, halo, indices, values, stencils)
      do path = 1, paths
         frames(halo + 1:halo + n, 1) = states(:, path)
         call run_euler_totals(stencils(1), rates, active, streams(:, path), steps, frames, &
                               noise, totals(:, path))
         states(:, path) = frames(halo + 1:halo + n, 1)
      end do
   end subroutine advance_euler_totals

   !> Add the steps of a stored path, whose modes belong at `places`, to `sums`.
   subroutine sum_frames(indices, values, couplings, path, places, sums, frames, zero, series, &
                         ni, nv, nm, length, n, pairs, width, block, nw)
      use spde_stencil, only: stencil, view_stencils
      use spde_sums, only: add_frames
      integer(int64), intent(in) :: ni, nv, nm, length, n, pairs, width, block, nw, couplings
      integer(int64), intent(in), target :: indices(ni)
      real(real64), intent(in), target :: values(nv)
      real(real64), intent(in) :: path(nm, length), zero(n)
      integer(int64), intent(in) :: places(nm)
      real(real64), intent(inout) :: sums(n, pairs), frames(width, block), series(nw)
      !f2py threadsafe
      type(stencil) :: stencils(couplings)
      integer(int64) :: halo, first, count, t, k

      halo = (width - n)/2
      call view_stencils(n, halo, indices, values, stencils)
      do first = 1, length - 1, block - 1
         count = min(block - 1, length - first)
         do t = 0, count
            do k = 1, nm
               frames(halo + places(k), t + 1) = path(k, first + t)
            end do
         end do
         call add_frames(stencils, n, halo, count, frames, zero, series, sums)
      end do
   end subroutine sum_frames

   subroutine sum_series(series, sums, n, steps, count, pairs)
      use spde_sums, only: add_series
      integer(int64), intent(in) :: n, steps, count, pairs
      real(real64), intent(in) :: series(n, steps, count)
      real(real64), intent(inout) :: sums(n, pairs)
      !f2py threadsafe

      call add_series(n, steps, count, series, sums)
   end subroutine sum_series

end module kernels
