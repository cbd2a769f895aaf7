!> The hot loop where modes do not interact: du = change u + z, with the running sums in one pass.
!>
!> Draws are in the order of spde_fused, so a zero coupling gives the same path there and here.
module spde_diagonal
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_random, only: lanes, stream_size, fill_normals
   implicit none (type, external)
   private
   public :: piece, run_diagonal

   !> Draws that are made at a time, which stay in the first-level cache.
   integer(int64), parameter :: piece = 1024

contains

   !> Advance u by `steps` frames of `substeps` steps. `change` has one column, or one for each
   !> step, and so has `spread`, which multiplies the draws; it may have none. Columns of `given`
   !> replace the draws. Frame `start` + t, counted from 0, adds [u u, u du, du du] to the sums of
   !> its window, if there are any. Columns of `kept` get the values at `places`, times `scales`.
   !> `before` and `z` are scratch space, and `z` is zero unless `noisy`.
   pure subroutine run_diagonal(n, change, spread, given, noisy, substeps, steps, start, window, &
                                stream, u, before, z, sums, places, scales, kept)
      integer(int64), intent(in) :: n, substeps, steps, start, window
      real(real64), intent(in), contiguous :: change(:, :), spread(:, :), given(:, :), scales(:)
      logical, intent(in) :: noisy
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(inout) :: u(n), before(n), z(piece)
      real(real64), intent(inout), contiguous :: sums(:, :, :), kept(:, :)
      integer(int64), intent(in), contiguous :: places(:)
      integer(int64) :: t, substep, done, column, first, last, m, used, filled, group, left, k
      logical :: summing, in_order

      summing = size(sums, 3) > 0
      in_order = all(places == [(k, k=1, size(places, kind=int64))])
      group = start/window + 1
      left = group*window - start
      done = 0
      used = 0
      filled = 0
      do t = 1, steps
         if (summing .and. substeps > 1) before = u
         do substep = 1, substeps
            done = done + 1
            column = min(done, size(change, 2, kind=int64))
            do first = 1, n, piece
               last = min(first + piece - 1, n)
               m = last - first + 1
               if (size(given, 2) > 0) then
                  z(:m) = given(first:last, done)
                  used = 0
               else if (used == filled) then
                  filled = m*min(max(1_int64, piece/n), steps*substeps - done + 1)
                  if (noisy) call fill_normals(stream, filled/lanes, z)
                  used = 0
               end if
               if (size(spread, 2) > 0) z(used + 1:used + m) = z(used + 1:used + m) &
                                                               *spread(first:last, column)
               if (summing .and. substeps == 1) then
                  call step_and_sum(m, change(first:last, column), z(used + 1:used + m), &
                                    u(first:last), sums(first:last, 1, group), &
                                    sums(first:last, 2, group), sums(first:last, 3, group))
               else
                  call step(m, change(first:last, column), z(used + 1:used + m), u(first:last))
               end if
               used = used + m
            end do
         end do
         if (summing .and. substeps > 1) then
            sums(:, 1, group) = sums(:, 1, group) + before*before
            sums(:, 2, group) = sums(:, 2, group) + before*(u - before)
            sums(:, 3, group) = sums(:, 3, group) + (u - before)*(u - before)
         end if
         if (size(kept, 2) > 0) then
            if (in_order) then
               kept(:, t) = scales*u(:size(places))
            else
               kept(:, t) = scales*u(places)
            end if
         end if
         left = left - 1
         if (left == 0) then
            group = group + 1
            left = window
         end if
      end do
   end subroutine run_diagonal

   pure subroutine step(m, change, z, u)
      integer(int64), intent(in) :: m
      real(real64), intent(in) :: change(lanes, m/lanes), z(lanes, m/lanes)
      real(real64), intent(inout) :: u(lanes, m/lanes)
      integer(int64) :: row

      do row = 1, m/lanes
         u(:, row) = u(:, row) + (z(:, row) + change(:, row)*u(:, row))
      end do
   end subroutine step

   pure subroutine step_and_sum(m, change, z, u, uu, ud, dd)
      integer(int64), intent(in) :: m
      real(real64), intent(in) :: change(lanes, m/lanes), z(lanes, m/lanes)
      real(real64), intent(inout), dimension(lanes, m/lanes) :: u, uu, ud, dd
      real(real64) :: now, du
      integer(int64) :: row, lane

      do row = 1, m/lanes
         !$omp simd private(now, du)
         do lane = 1, lanes
            now = u(lane, row)
            du = z(lane, row) + change(lane, row)*now
            u(lane, row) = now + du
            uu(lane, row) = uu(lane, row) + now*now
            ud(lane, row) = ud(lane, row) + now*du
            dd(lane, row) = dd(lane, row) + du*du
         end do
      end do
   end subroutine step_and_sum

end module spde_diagonal
