!> The loops that draw noise, step and sum without storing a path.
!>
!> With few modes, noise is drawn several steps ahead, to keep the generator's loop long. No draw is
!> left over, so the result does not depend on how calls divide a run.
module spde_fused
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_random, only: lanes, stream_size, fill_normals
   use spde_stencil, only: stencil
   use spde_step, only: take_step
   implicit none (type, external)
   private
   public :: run_steps, run_euler_totals

contains

   !> Fill frames 1 to `steps` from frame 0, with `substeps` steps of the scheme between frames.
   !> If `given` has columns, they replace each step's first draw. Unless `noisy`, `noise` stays
   !> as it is, which must be zero.
   pure subroutine run_steps(matrix, weights, substeps, noisy, stream, given, steps, &
                             frames, noise, stages)
      type(stencil), intent(in) :: matrix
      real(real64), intent(in), contiguous :: weights(:, 0:), given(:, :)
      integer(int64), intent(in) :: substeps, steps
      logical, intent(in) :: noisy
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(inout) :: frames(1 - matrix%halo:matrix%n + matrix%halo, 0:steps)
      real(real64), intent(inout), contiguous :: noise(:, :, :)
      real(real64), intent(inout) :: stages(1 - matrix%halo:matrix%n + matrix%halo, 0:4)
      integer(int64) :: n, order, draws, ahead, done, slot, count, t, substep, left

      n = matrix%n
      draws = size(weights, 1, kind=int64)
      order = ubound(weights, 2, kind=int64)
      ahead = size(noise, 3, kind=int64)
      done = 0
      slot = ahead
      do t = 1, steps
         do substep = 1, substeps
            if (slot == ahead) then
               count = min(ahead, steps*substeps - done)
               if (noisy) call fill_normals(stream, n*draws*count/lanes, noise)
               if (size(given, 2) > 0) noise(:, 1, :count) = given(:, done + 1:done + count)
               slot = 0
            end if
            slot = slot + 1
            done = done + 1
            ! Sub-steps alternate between stages 3 and 4.
            left = 3 + mod(substep, 2_int64)
            if (substeps == 1) then
               call step(frames(:, t - 1), frames(1:n, t), stages(:, 0:2))
            else if (substep == 1) then
               call step(frames(:, t - 1), stages(1:n, 7 - left), stages(:, 0:2))
            else if (substep == substeps) then
               call step(stages(:, left), frames(1:n, t), stages(:, 0:2))
            else
               call step(stages(:, left), stages(1:n, 7 - left), stages(:, 0:2))
            end if
         end do
      end do
   contains
      pure subroutine step(u, next, scratch)
         real(real64), intent(in) :: u(n + 2*matrix%halo)
         real(real64), intent(out) :: next(n)
         real(real64), intent(inout) :: scratch(n + 2*matrix%halo, 3)

         call take_step(matrix, order, draws, weights, noise(:, :, slot), u, next, scratch)
      end subroutine step
   end subroutine run_steps

   !> Euler steps du = rates(1) x + rates(2) y + z, where x is the diagonal's product with u and y
   !> that of the one group of bands. Adds [xx, xy, x du, yy, y du, du du], summed over the first
   !> `active` modes, to `totals`. The state starts and ends in frame 0.
   pure subroutine run_euler_totals(matrix, rates, active, stream, steps, frames, noise, &
                                    totals)
      type(stencil), intent(in) :: matrix
      real(real64), intent(in) :: rates(2)
      integer(int64), intent(in) :: active, steps
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(inout) :: frames(1 - matrix%halo:matrix%n + matrix%halo, 0:1), totals(6)
      real(real64), intent(out), contiguous :: noise(:, :)
      integer(int64) :: first, count, t, now

      now = 0
      do first = 1, steps, size(noise, 2, kind=int64)
         count = min(size(noise, 2, kind=int64), steps - first + 1)
         call fill_normals(stream, matrix%n*count/lanes, noise)
         noise(active + 1:, :count) = 0
         do t = 1, count
            call euler_step(matrix%n, matrix%halo, matrix%diagonal, matrix%offsets, matrix%bands, &
                            rates, noise(:, t), frames(:, now), frames(:, 1 - now), totals)
            now = 1 - now
         end do
      end do
      if (now == 1) frames(:, 0) = frames(:, 1)
   end subroutine run_euler_totals

   !> Step and sums share one stencil product, which `take_step` and `add_frames` each repeat.
   pure subroutine euler_step(n, halo, diagonal, o, c, rates, z, u, next, totals)
      integer(int64), intent(in) :: n, halo, o(4)
      real(real64), intent(in) :: diagonal(n), c(n, 4), rates(2), z(n), u(1 - halo:n + halo)
      real(real64), intent(inout) :: next(1 - halo:n + halo), totals(6)
      real(real64) :: x, y, change, xx, xy, xd, yy, yd, dd
      integer(int64) :: k, o1, o2, o3, o4

      o1 = o(1)
      o2 = o(2)
      o3 = o(3)
      o4 = o(4)
      xx = 0
      xy = 0
      xd = 0
      yy = 0
      yd = 0
      dd = 0
      !$omp simd private(x, y, change) reduction(+:xx, xy, xd, yy, yd, dd)
      do k = 1, n
         x = diagonal(k)*u(k)
         y = c(k, 1)*u(k + o1) + c(k, 2)*u(k + o2) + c(k, 3)*u(k + o3) + c(k, 4)*u(k + o4)
         change = (z(k) + rates(1)*x) + rates(2)*y
         next(k) = u(k) + change
         xx = xx + x*x
         xy = xy + x*y
         xd = xd + x*change
         yy = yy + y*y
         yd = yd + y*change
         dd = dd + change*change
      end do
      totals = totals + [xx, xy, xd, yy, yd, dd]
   end subroutine euler_step

end module spde_fused
