!> The loops that draw noise, step and sum without storing a path.
!>
!> A call leaves the stream just past the draws that it used, so the result does not depend on how
!> calls divide a run.
module spde_fused
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_interleaved, only: step_and_draw, step_draw_and_sum
   use spde_random, only: lanes, stream_size, fill_normals
   use spde_stencil, only: stencil, is_one_group
   use spde_step, only: take_step
   implicit none (type, external)
   private
   public :: run_steps, run_euler_totals

contains

   !> Fill frames 1 to `steps` from frame 0, with `substeps` steps of the scheme between frames.
   !> If `given` has columns, they replace each step's first draw. Unless `noisy`, `noise` stays
   !> as it is, which must be zero. Between a call that `opens` a run and one that `closes` it,
   !> `noise` may hold the next step's draws.
   pure subroutine run_steps(matrix, weights, substeps, noisy, opens, closes, stream, given, &
                             steps, frames, noise, stages)
      type(stencil), intent(in) :: matrix
      real(real64), intent(in), contiguous :: weights(:, 0:), given(:, :)
      integer(int64), intent(in) :: substeps, steps
      logical, intent(in) :: noisy, opens, closes
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(inout) :: frames(1 - matrix%halo:matrix%n + matrix%halo, 0:steps)
      real(real64), intent(inout), contiguous :: noise(:, :, :)
      real(real64), intent(inout) :: stages(1 - matrix%halo:matrix%n + matrix%halo, 0:4)
      integer(int64) :: n, order, draws, ahead, done, slot, count, t, substep, left
      integer(int64) :: used(stream_size)
      real(real64) :: unused(lanes, 6)
      logical :: interleaved

      n = matrix%n
      draws = size(weights, 1, kind=int64)
      order = ubound(weights, 2, kind=int64)
      ahead = size(noise, 3, kind=int64)
      interleaved = noisy .and. order == 1 .and. size(given, 2) == 0 .and. is_one_group(matrix)
      if (interleaved .and. opens) call fill_normals(stream, n/lanes, noise)
      unused = 0
      done = 0
      slot = ahead
      do t = 1, steps
         do substep = 1, substeps
            if (slot == ahead .and. .not. interleaved) then
               ! With few modes, drawing several steps ahead keeps the generator's loop long.
               count = min(ahead, steps*substeps - done)
               if (noisy) call fill_normals(stream, n*draws*count/lanes, noise)
               if (size(given, 2) > 0) noise(:, 1, :count) = given(:, done + 1:done + count)
               slot = 0
            end if
            slot = slot + 1
            done = done + 1
            if (closes .and. done == steps*substeps) used = stream
            ! Sub-steps alternate between stages 3 and 4.
            left = 3 + mod(substep, 2_int64)
            if (substeps == 1) then
               call step(frames(:, t - 1), frames(1:n, t), stream, noise, stages(:, :2), &
                         unused)
            else if (substep == 1) then
               call step(frames(:, t - 1), stages(1:n, 7 - left), stream, noise, stages(:, :2), &
                         unused)
            else if (substep == substeps) then
               call step(stages(:, left), frames(1:n, t), stream, noise, stages(:, :2), &
                         unused)
            else
               call step(stages(:, left), stages(1:n, 7 - left), stream, noise, stages(:, :2), &
                         unused)
            end if
         end do
      end do
      if (closes) stream = used
   contains
      pure subroutine step(u, next, generators, z, scratch, totals)
         real(real64), intent(in) :: u(n + 2*matrix%halo)
         real(real64), intent(out) :: next(n)
         integer(int64), intent(inout) :: generators(stream_size)
         real(real64), intent(inout) :: z(n, draws, ahead), scratch(n + 2*matrix%halo, 3)
         real(real64), intent(inout) :: totals(lanes, 6)

         if (interleaved) then
            call step_and_draw(n, matrix%halo, matrix%diagonal, matrix%offsets, matrix%bands, &
                               [1.0_real64, 1.0_real64], generators, z, u, next, totals)
         else
            call take_step(matrix, order, draws, weights, z(:, :, slot), u, next, scratch)
         end if
      end subroutine step
   end subroutine run_steps

   !> Steps of `step_draw_and_sum`, with totals over the first `active` modes. The state starts and
   !> ends in frame 0, and `z` is scratch space.
   pure subroutine run_euler_totals(matrix, rates, active, stream, steps, frames, z, totals)
      type(stencil), intent(in) :: matrix
      real(real64), intent(in) :: rates(2)
      integer(int64), intent(in) :: active, steps
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(inout) :: frames(1 - matrix%halo:matrix%n + matrix%halo, 0:1)
      real(real64), intent(inout) :: totals(lanes, 6)
      real(real64), intent(out) :: z(matrix%n)
      integer(int64) :: used(stream_size), t, now

      used = stream
      call fill_normals(stream, matrix%n/lanes, z)
      now = 0
      do t = 1, steps
         if (t == steps) used = stream
         z(active + 1:) = 0
         call step_draw_and_sum(matrix%n, matrix%halo, matrix%diagonal, matrix%offsets, &
                                matrix%bands, rates, stream, z, frames(:, now), &
                                frames(1:matrix%n, 1 - now), totals)
         now = 1 - now
      end do
      stream = used
      if (now == 1) frames(:, 0) = frames(:, 1)
   end subroutine run_euler_totals

end module spde_fused
