!> The loops for modes that do not interact: du = change u + spread z.
!>
!> Draws are in the order of spde_fused, so a zero coupling gives the same path there and here.
!> `draw` must be inlined, which takes link-time optimisation.
module spde_diagonal
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_random, only: lanes, span, stream_size, fill_normals, draw, mend_draws
   use spde_vector, only: width
   implicit none (type, external)
   private
   ! Inlined, `step_and_draw` would lose its registers. Being public keeps it apart.
   public :: piece, run_diagonal, step_and_draw

   !> Draws that are made ahead of their use, which stay in the first-level cache.
   integer(int64), parameter :: piece = lanes*span

contains

   !> Advance u by `steps` frames of `substeps` steps. `change` has one column, or one for each
   !> step, and so has `spread`. Columns of `given` replace the draws. Frame
   !> `start` + t, counted from 0, adds [u u, u du, du du] to the sums of its window, if there are
   !> any. Columns of `kept` get the values at `places`, times `scales`. `before` and `z` are
   !> scratch space, and `z` starts at zero.
   pure subroutine run_diagonal(n, change, spread, given, noisy, substeps, steps, start, window, &
                                stream, u, before, z, sums, places, scales, kept)
      integer(int64), intent(in) :: n, substeps, steps, start, window
      real(real64), intent(in), contiguous :: change(:, :), spread(:, :), given(:, :), scales(:)
      logical, intent(in) :: noisy
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(inout) :: u(n), before(n), z(piece)
      real(real64), intent(inout), contiguous :: sums(:, :, :), kept(:, :)
      integer(int64), intent(in), contiguous :: places(:)
      integer(int64) :: done, column, group, first, m, used, filled, t, substep, k
      logical :: in_order

      if (size(sums, 3) > 0 .and. substeps == 1 .and. noisy .and. size(given, 2) == 0) then
         call run_interleaved(n, size(change, kind=int64), change, &
                              spread, steps, start, window, stream, u, z, sums)
         return
      end if
      in_order = all(places == [(k, k=1, size(places, kind=int64))])
      if (in_order .and. substeps == 1 .and. size(kept, 2) > 0 .and. 8*n <= piece) then
         ! With few modes, the loop below would spend its time between them.
         do done = 0, steps - 1, piece/n
            m = min(piece/n, steps - done)
            column = min(done + 1, size(change, 2, kind=int64))
            if (size(given, 2) > 0) then
               z(:n*m) = reshape(given(:, done + 1:done + m), [n*m])
            else if (noisy) then
               call fill_normals(stream, n*m/lanes, z)
            else
               z = 0
            end if
            call step_and_keep(n, size(places, kind=int64), m, size(change, 2) > 1, &
                               change(:, column:), spread(:, column:), z, u, scales, &
                               kept(:, done + 1:))
         end do
         return
      end if
      done = 0
      used = 0
      filled = 0
      do t = 1, steps
         if (size(sums, 3) > 0) before = u
         do substep = 1, substeps
            done = done + 1
            column = min(done, size(change, 2, kind=int64))
            first = 0
            do while (first < n)
               if (used == filled) then
                  filled = min(piece, n*(steps*substeps - done + 1) - first)
                  if (noisy .and. size(given, 2) == 0) call fill_normals(stream, filled/lanes, z)
                  used = 0
               end if
               m = min(n - first, filled - used)
               if (size(given, 2) > 0) then
                  call step(m, change(first + 1:, column), spread(first + 1:, column), &
                            given(first + 1:, done), u(first + 1:))
               else
                  call step(m, change(first + 1:, column), spread(first + 1:, column), &
                            z(used + 1:), u(first + 1:))
               end if
               first = first + m
               used = used + m
            end do
         end do
         if (size(sums, 3) > 0) then
            group = (start + t - 1)/window + 1
            sums(:, 1, group) = sums(:, 1, group) + before*before
            sums(:, 2, group) = sums(:, 2, group) + before*(u - before)
            sums(:, 3, group) = sums(:, 3, group) + (u - before)*(u - before)
         end if
         if (size(kept, 2) == 0) cycle
         if (in_order) then
            call keep(size(places, kind=int64), scales, u, kept(:, t))
         else
            kept(:, t) = scales*u(places)
         end if
      end do
   end subroutine run_diagonal

   pure subroutine step_and_keep(n, m, count, moving, change, spread, z, u, scales, frames)
      integer(int64), intent(in) :: n, m, count
      logical, intent(in) :: moving
      real(real64), intent(in), dimension(n, merge(count, 1_int64, moving)) :: change, spread
      real(real64), intent(in) :: scales(m)
      real(real64), intent(inout) :: z(n, count), u(n)
      real(real64), intent(out) :: frames(m, count)
      real(real64) :: now(lanes)
      integer(int64) :: t, k, column

      do k = 0, n - lanes, lanes
         now = u(k + 1:k + lanes)
         do t = 1, count
            column = merge(t, 1_int64, moving)
            call step(lanes, change(k + 1:k + lanes, column), spread(k + 1:k + lanes, column), &
                      z(k + 1:k + lanes, t), now)
            z(k + 1:k + lanes, t) = now
         end do
         u(k + 1:k + lanes) = now
      end do
      do t = 1, count
         call keep(m, scales, z(:, t), frames(:, t))
      end do
   end subroutine step_and_keep

   pure subroutine keep(m, scales, u, frame)
      integer(int64), intent(in) :: m
      real(real64), intent(in) :: scales(m), u(m)
      real(real64), intent(out) :: frame(m)
      integer(int64) :: k, last

      if (m < lanes) frame = scales*u
      ! The last vector overlaps its neighbour, so that no values are left to go one by one.
      do k = lanes, merge(m + lanes - 1, 0_int64, m >= lanes), lanes
         last = min(k, m)
         frame(last - lanes + 1:last) = scales(last - lanes + 1:last)*u(last - lanes + 1:last)
      end do
   end subroutine keep

   pure subroutine step(m, change, spread, z, u)
      integer(int64), intent(in) :: m
      real(real64), intent(in), dimension(lanes, m/lanes) :: change, spread, z
      real(real64), intent(inout) :: u(lanes, m/lanes)

      u = u + (spread*z + change*u)
   end subroutine step

   !> The hot loop. Modes and steps form one sequence, and z is a ring of its next draws.
   pure subroutine run_interleaved(n, changes, change, spread, steps, start, window, &
                                   stream, u, z, sums)
      integer(int64), intent(in) :: n, changes, steps, start, window
      real(real64), intent(in) :: change(changes), spread(changes)
      integer(int64), intent(inout) :: stream(stream_size)
      real(real64), intent(inout) :: u(n), z(piece)
      real(real64), intent(inout), contiguous :: sums(:, :, :)
      integer(int64) :: used(stream_size), total, ahead, done, slot, group, count

      total = n*steps
      ahead = min(piece, total)
      call fill_normals(stream, ahead/lanes, z)
      group = start/window + 1
      done = 0
      do while (done < total)
         if (done == total - ahead) used = stream
         if (done == n*(group*window - start)) group = group + 1
         slot = mod(done, piece)
         count = min(piece - slot, n*(group*window - start) - done, total - done)
         if (done < total - ahead) count = min(count, total - ahead - done)
         call step_and_draw(n, changes, mod(done, n), mod(done, changes), count, change, spread, &
                            stream, z(slot + 1:), u, sums(:, :, group))
         done = done + count
      end do
      stream = used
   end subroutine run_interleaved

   !> `count` values of the sequence, from just after `mode` and `place` in the coefficients. The
   !> sums wait on loads and the generator on arithmetic, so each hides the other.
   pure subroutine step_and_draw(n, changes, mode, place, count, change, spread, &
                                 stream, z, u, sums)
      integer(int64), intent(in) :: n, changes, mode, place, count
      real(real64), intent(in) :: change(changes), spread(changes)
      integer(int64), intent(inout) :: stream(width, lanes/width, 4, 2)
      real(real64), intent(inout) :: z(count), u(n), sums(n, 3)
      integer(int64), dimension(width) :: a, b, c, counter
      real(real64) :: least(width), leasts(width, lanes/width), now, du
      integer(int64) :: part, first, k, p, i

      do part = 1, lanes/width
         a = stream(:, part, 1, 1)
         b = stream(:, part, 2, 1)
         c = stream(:, part, 3, 1)
         counter = stream(:, part, 4, 1)
         least = 1
         k = mode + (part - 1)*width
         p = place + (part - 1)*width
         do first = (part - 1)*width, count - 1, lanes
            !$omp simd private(now, du)
            do i = 1, width
               now = u(k + i)
               du = spread(p + i)*z(first + i) + change(p + i)*now
               u(k + i) = now + du
               call draw(a(i), b(i), c(i), counter(i), least(i), z(first + i))
               sums(k + i, 1) = sums(k + i, 1) + now*now
               sums(k + i, 2) = sums(k + i, 2) + now*du
               sums(k + i, 3) = sums(k + i, 3) + du*du
            end do
            k = k + lanes - merge(n, 0_int64, k + lanes >= n)
            p = p + lanes - merge(changes, 0_int64, p + lanes >= changes)
         end do
         stream(:, part, 1, 1) = a
         stream(:, part, 2, 1) = b
         stream(:, part, 3, 1) = c
         stream(:, part, 4, 1) = counter
         leasts(:, part) = least
      end do
      call mend_draws(stream, leasts, count/lanes, z)
   end subroutine step_and_draw

end module spde_diagonal
