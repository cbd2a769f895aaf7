!> Sums over stored paths whose modes do not interact, in one pass.
module spde_functionals
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_vector, only: width
   implicit none (type, external)
   private
   public :: add_trajectory, add_windows

contains

   !> With e the running trapezoid sum of u**2 and c the running sum of e, the columns of `sums` are
   !> e, c, and the sums over steps i of i e, e e, e u**2 and, with the values before the step, of
   !> c, c c, u**2 c, u**2 c c, u du and du du. `taken` steps have led to `last`.
   pure subroutine add_trajectory(n, steps, taken, u, last, sums)
      integer(int64), intent(in) :: n, steps, taken
      real(real64), intent(in) :: u(n, steps)
      real(real64), intent(inout) :: last(n), sums(n, 11)
      real(real64) :: s(width, 11), tail(width, 0:width)
      integer(int64) :: first, m, whole, i

      ! A last vector of modes runs on into the next frame, and its spare lanes are dropped.
      do first = 0, n - 1, width
         m = min(width, n - first)
         whole = max(0_int64, steps - (width - m + n - 1)/n)
         s = 0
         s(:m, :) = sums(first + 1:first + m, :)
         tail = 0
         tail(:m, 0) = last(first + 1:first + m)
         do i = whole + 1, steps
            tail(:m, i - whole) = u(first + 1:first + m, i)
         end do
         if (whole > 0) call add_vector(n, first, whole, taken, u, tail(:, 0), s)
         call add_vector(width, 0_int64, steps - whole, taken + whole, tail(:, 1:), tail(:, 0), s)
         sums(first + 1:first + m, :) = s(:m, :)
         last(first + 1:first + m) = tail(:m, 0)
      end do
   end subroutine add_trajectory

   pure subroutine add_vector(n, first, steps, taken, u, old, s)
      integer(int64), intent(in) :: n, first, steps, taken
      real(real64), intent(in) :: u(n*(steps - 1) + first + width)
      real(real64), intent(inout) :: old(width), s(width, 11)
      real(real64) :: new, before, du, e, c, time
      integer(int64) :: i, k

      do i = 0, steps - 1
         time = real(taken + i + 1, real64)
         !$omp simd private(new, before, du, e, c)
         do k = 1, width
            new = u(n*i + first + k)
            before = old(k)**2
            du = new - old(k)
            e = s(k, 1) + (before + new**2)/2
            c = s(k, 2)
            s(k, 1) = e
            s(k, 2) = c + e
            s(k, 3) = s(k, 3) + time*e
            s(k, 4) = s(k, 4) + e*e
            s(k, 5) = s(k, 5) + e*new**2
            s(k, 6) = s(k, 6) + c
            s(k, 7) = s(k, 7) + c*c
            s(k, 8) = s(k, 8) + before*c
            s(k, 9) = s(k, 9) + before*c*c
            s(k, 10) = s(k, 10) + old(k)*du
            s(k, 11) = s(k, 11) + du*du
            old(k) = new
         end do
      end do
   end subroutine add_vector

   !> Add [x u, x du, du du] to each step's window, where x = u. Given `cutoffs`, x is instead 1/u,
   !> or 1/cutoff where |u| <= cutoff, and the last sum is x x.
   pure subroutine add_windows(n, steps, window, u, cutoffs, sums)
      integer(int64), intent(in) :: n, steps, window
      real(real64), intent(in) :: u(n, 0:steps)
      real(real64), intent(in), contiguous :: cutoffs(:)
      real(real64), intent(inout) :: sums(n, 3, (steps + window - 1)/window)
      real(real64) :: x, y, now, du, cutoff
      integer(int64) :: i, k, group

      do group = 1, size(sums, 3, kind=int64)
         do i = (group - 1)*window, min(group*window, steps) - 1
            do k = 1, n
               now = u(k, i)
               du = u(k, i + 1) - now
               x = now
               y = du
               if (size(cutoffs) > 0) then
                  cutoff = cutoffs(k)
                  x = 1/merge(now, cutoff, abs(now) > cutoff)
                  y = x
               end if
               sums(k, 1, group) = sums(k, 1, group) + x*now
               sums(k, 2, group) = sums(k, 2, group) + x*du
               sums(k, 3, group) = sums(k, 3, group) + y*y
            end do
         end do
      end do
   end subroutine add_windows

end module spde_functionals
