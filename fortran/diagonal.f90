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
   !> `before` and `z` are scratch space.
   pure subroutine run_diagonal(n, change, spread, given, noisy, substeps, steps, start, window, &
                                stream, u, before, z, sums, places, scales, kept)
      integer(int64), intent(in) :: n, substeps, steps, start, window
      real(real64), intent(in), contiguous :: change(:, :), spread(:, :), given(:, :), scales(:)
      logical, intent(in) :: noisy
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(inout) :: u(n), before(n), z(piece)
      real(real64), intent(inout), contiguous :: sums(:, :, :), kept(:, :)
      integer(int64), intent(in), contiguous :: places(:)
      integer(int64) :: done, count, frame, group, first, m, t, column, moving, k
      logical :: summing, in_tile, in_order

      summing = size(sums, 3) > 0
      in_tile = summing .and. substeps == 1
      in_order = all(places == [(k, k=1, size(places, kind=int64))])
      moving = merge(1, 0, size(change, 2) > 1)
      done = 0
      do while (done < steps*substeps)
         frame = done/substeps
         group = (start + frame)/window + 1
         count = min(max(1_int64, piece/n), steps*substeps - done)
         if (substeps > 1) count = min(count, (frame + 1)*substeps - done)
         if (in_tile) count = min(count, group*window - start - frame)
         if (summing .and. substeps > 1 .and. done == frame*substeps) before = u
         column = 1 + moving*done
         do first = 1, n, piece
            m = min(piece, n - first + 1)
            if (size(given, 2) > 0) then
               do t = 0, count - 1
                  z(t*m + 1:t*m + m) = given(first:first + m - 1, done + t + 1)
               end do
            else if (noisy) then
               call fill_normals(stream, m*count/lanes, z)
            else
               z = 0
            end if
            do t = 0, merge(count - 1, -1_int64, size(spread, 2) > 0)
               z(t*m + 1:t*m + m) = z(t*m + 1:t*m + m) &
                                    *spread(first:first + m - 1, column + moving*t)
            end do
            if (in_tile) then
               call step_and_sum(n, first, m, count, moving, change(:, column:), z, u, &
                                 sums(:, :, group))
            else
               call step(n, first, m, count, moving, change(:, column:), z, u)
            end if
         end do
         done = done + count
         if (mod(done, substeps) /= 0) cycle
         if (summing .and. substeps > 1) then
            sums(:, 1, group) = sums(:, 1, group) + before*before
            sums(:, 2, group) = sums(:, 2, group) + before*(u - before)
            sums(:, 3, group) = sums(:, 3, group) + (u - before)*(u - before)
         end if
         if (size(kept, 2) == 0) cycle
         do t = 1, done/substeps - frame - 1
            call keep(z((t - 1)*n + 1:t*n), kept(:, frame + t))
         end do
         call keep(u, kept(:, done/substeps))
      end do
   contains
      pure subroutine keep(state, values)
         real(real64), intent(in) :: state(n)
         real(real64), intent(out) :: values(size(places))

         if (in_order) then
            values = scales*state(:size(places))
         else
            values = scales*state(places)
         end if
      end subroutine keep
   end subroutine run_diagonal

   !> `count` steps of the m modes from `first`, which leave their states in z. Each vector of modes
   !> stays in registers throughout. `moving` is 1 if each step has its own column of `change`.
   pure subroutine step(n, first, m, count, moving, change, z, u)
      integer(int64), intent(in) :: n, first, m, count, moving
      real(real64), intent(in) :: change(n, 0:moving*(count - 1))
      real(real64), intent(inout) :: z(first:first + m - 1, 0:count - 1), u(n)
      real(real64) :: now(lanes)
      integer(int64) :: k, t

      do k = first, first + m - 1, lanes
         now = u(k:k + lanes - 1)
         do t = 0, count - 1
            now = now + (z(k:k + lanes - 1, t) + change(k:k + lanes - 1, moving*t)*now)
            z(k:k + lanes - 1, t) = now
         end do
         u(k:k + lanes - 1) = now
      end do
   end subroutine step

   pure subroutine step_and_sum(n, first, m, count, moving, change, z, u, sums)
      integer(int64), intent(in) :: n, first, m, count, moving
      real(real64), intent(in) :: change(n, 0:moving*(count - 1))
      real(real64), intent(in) :: z(first:first + m - 1, 0:count - 1)
      real(real64), intent(inout) :: u(n), sums(n, 3)
      real(real64), dimension(lanes) :: now, uu, ud, dd
      real(real64) :: du
      integer(int64) :: k, t, lane

      do k = first - 1, first + m - 2, lanes
         now = u(k + 1:k + lanes)
         uu = sums(k + 1:k + lanes, 1)
         ud = sums(k + 1:k + lanes, 2)
         dd = sums(k + 1:k + lanes, 3)
         do t = 0, count - 1
            !$omp simd private(du)
            do lane = 1, lanes
               du = z(k + lane, t) + change(k + lane, moving*t)*now(lane)
               uu(lane) = uu(lane) + now(lane)*now(lane)
               ud(lane) = ud(lane) + now(lane)*du
               dd(lane) = dd(lane) + du*du
               now(lane) = now(lane) + du
            end do
         end do
         u(k + 1:k + lanes) = now
         sums(k + 1:k + lanes, 1) = uu
         sums(k + 1:k + lanes, 2) = ud
         sums(k + 1:k + lanes, 3) = dd
      end do
   end subroutine step_and_sum

end module spde_diagonal
