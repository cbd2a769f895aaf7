!> A mode's growth over one step, accurate where the formulas cancel. With no branch, loops over
!> these can use the C library's vector `exp`.
module spde_exponentials
   use, intrinsic :: iso_fortran_env, only: int64, real64
   implicit none (type, external)
   private
   public :: exact_steps, tilts, append_steps

   real(real64), parameter :: half = 0.5_real64

contains

   !> 1 where |y| is below `edge`, and 0 elsewhere.
   elemental real(real64) function within(y, edge)
      real(real64), intent(in) :: y, edge

      within = half + sign(half, edge - abs(y))
   end function within

   !> For each rate times step y, change = exp(y) - 1 and variance = (exp(2 y) - 1) / (2 y).
   pure subroutine exact_steps(n, y, change, variance)
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: y(n)
      real(real64), intent(out) :: change(n), variance(n)
      real(real64), parameter :: edge = 0.1_real64, forgotten = -40
      real(real64), parameter :: c(8) = 1/gamma(real([3, 4, 5, 6, 7, 8, 9, 10], real64))
      real(real64) :: near, x, ratio
      integer(int64) :: k

      ! Denormal numbers are slow, and a mode that decays by exp(-40) has forgotten its past.
      change = 0
      if (count(.not. abs(y) < edge) > 0) change = exp(max(y, forgotten))
      !$omp simd private(near, x, ratio)
      do k = 1, n
         near = within(y(k), edge)
         x = near*y(k)
         ratio = near*(1 + x*(c(1) + x*(c(2) + x*(c(3) + x*(c(4) + x*(c(5) + x*(c(6) &
                 + x*(c(7) + x*c(8))))))))) + (1 - near)*(change(k) - 1)/(y(k) + near)
         change(k) = y(k)*ratio
         variance(k) = ratio*(1 + half*change(k))
      end do
   end subroutine exact_steps

   !> The derivative by y of the logarithm of that variance.
   pure subroutine tilts(n, y, change, variance, tilt)
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: y(n), change(n), variance(n)
      real(real64), intent(out) :: tilt(n)
      real(real64), parameter :: edge = 0.02_real64, third = 1/3.0_real64
      real(real64) :: near, x
      integer(int64) :: k

      !$omp simd private(near, x)
      do k = 1, n
         near = within(y(k), edge)
         x = near*y(k)
         tilt(k) = near*(1 + x*third*(1 - x*x*(third/5))) &
                   + (1 - near)*((1 + change(k))**2 - variance(k))/(variance(k)*(y(k) + near))
      end do
   end subroutine tilts

   !> Lengthen each step by a piece in which the rates are `terms` times the first `values`, and
   !> the variance grows at `noise` times the last. If it `opens` them, the steps start empty. If
   !> it `closes` them, `spread` turns from a variance to its root. Unless `exact`, it is Euler's.
   pure subroutine append_steps(n, steps, terms, noise, values, exact, opens, closes, change, &
                                spread)
      integer(int64), intent(in) :: n, steps
      real(real64), intent(in), contiguous :: terms(:, :), values(:, :)
      real(real64), intent(in) :: noise(n)
      logical, intent(in) :: exact, opens, closes
      real(real64), intent(inout) :: change(n, steps), spread(n, steps)
      real(real64), dimension(n, steps) :: y, own, added
      integer(int64) :: t, i

      y = 0
      do i = 1, size(terms, 2, kind=int64)
         do t = 1, steps
            y(:, t) = y(:, t) + values(i, t)*terms(:, i)
         end do
      end do
      if (exact) then
         call exact_steps(n*steps, y, own, added)
      else
         own = y
         added = 1
      end if
      do t = 1, steps
         added(:, t) = added(:, t)*noise*values(size(values, 1), t)
      end do
      if (opens) then
         change = own
         spread = added
      else
         change = change + own + change*own
         spread = spread*(1 + own)**2 + added
      end if
      if (closes) spread = sqrt(spread)
   end subroutine append_steps

end module spde_exponentials
