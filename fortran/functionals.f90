!> Sums over stored paths whose modes do not interact, in one pass.
module spde_functionals
   use, intrinsic :: iso_fortran_env, only: int64, real64
   implicit none (type, external)
   private
   public :: add_trajectory, add_windows

contains

   !> With e the running trapezoid sum of u**2 and c the running sum of e, the columns of `sums`,
   !> which start at zero, end as e, c, and the sums over steps i of i e, e e, e u**2 and, with the
   !> values before the step, of c, c c, u**2 c and u**2 c c.
   pure subroutine add_trajectory(n, steps, u, sums)
      integer(int64), intent(in) :: n, steps
      real(real64), intent(in) :: u(n, 0:steps)
      real(real64), intent(inout) :: sums(n, 9)
      real(real64) :: before, after, e, c
      integer(int64) :: i, k

      do i = 1, steps
         !$omp simd private(before, after, e, c)
         do k = 1, n
            before = u(k, i - 1)**2
            after = u(k, i)**2
            e = sums(k, 1) + (before + after)/2
            c = sums(k, 2)
            sums(k, 1) = e
            sums(k, 2) = c + e
            sums(k, 3) = sums(k, 3) + real(i, real64)*e
            sums(k, 4) = sums(k, 4) + e*e
            sums(k, 5) = sums(k, 5) + e*after
            sums(k, 6) = sums(k, 6) + c
            sums(k, 7) = sums(k, 7) + c*c
            sums(k, 8) = sums(k, 8) + before*c
            sums(k, 9) = sums(k, 9) + before*c*c
         end do
      end do
   end subroutine add_trajectory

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
