!> The exact transition over a short step, by series in a sparse matrix M.
!>
!> Matrices are transposed, as Python holds them. Each term is banded, and what is negligible at the
!> edge of its band is dropped, so that a series ends when no band is left.
module spde_transition
   use, intrinsic :: iso_fortran_env, only: int64, real64
   implicit none (type, external)
   private
   public :: sum_powers

   integer(int64), parameter :: most_terms = 80
   real(real64), parameter :: negligible = 1.0e-18_real64

contains

   !> Add to `total` exp(M + shift) X or, if `spread`, the integral over [0, 1] of
   !> exp((M + shift) s) X exp((M + shift)' s). X is symmetric, and `term` starts as X.
   !> M has rows as in SciPy's CSR, and `next` is scratch space.
   pure subroutine sum_powers(n, starts, columns, entries, shift, spread, term, next, total)
      integer(int64), intent(in) :: n, starts(n + 1), columns(starts(n + 1))
      real(real64), intent(in) :: entries(starts(n + 1)), shift
      logical, intent(in) :: spread
      real(real64), intent(inout) :: term(n, n), next(n, n), total(n, n)
      real(real64) :: weights(0:most_terms), floor
      integer(int64) :: reach, band, k, i, low, high

      weights = exp(shift)
      if (spread) weights = moments(2*shift)
      reach = 0
      band = 0
      floor = 0
      do i = 1, n
         reach = max(reach, maxval(abs(columns(starts(i) + 1:starts(i + 1)) + 1 - i)))
         band = max(band, findloc(abs(term(i:, i)) > 0, .true., 1, kind=int64, back=.true.) - 1)
         floor = max(floor, negligible*abs(term(i, i)))
      end do
      total = total + weights(0)*term
      do k = 1, most_terms
         band = min(band + reach, n - 1)
         do i = 1, n
            low = max(1_int64, i - band)
            high = min(n, i + band)
            call combine(n, low, high, columns(starts(i) + 1:starts(i + 1)), &
                         entries(starts(i) + 1:starts(i + 1)), 1/real(k, real64), term, next(:, i))
         end do
         if (spread) call add_transpose(n, band, next)
         do i = 1, n
            low = max(1_int64, i - band)
            high = min(n, i + band)
            term(low:high, i) = next(low:high, i)
            total(low:high, i) = total(low:high, i) + weights(k)*next(low:high, i)
         end do
         call narrow(n, floor/weights(k), band, term)
         if (band < 0) exit
      end do
   end subroutine sum_powers

   !> The integrals of s**k exp(a s) over [0, 1]. The recurrence is stable downwards.
   pure function moments(a)
      real(real64), intent(in) :: a
      real(real64) :: moments(0:most_terms)
      integer(int64) :: k

      moments(most_terms) = exp(a)/(most_terms + 1 + a)
      do k = most_terms, 1, -1
         moments(k - 1) = (exp(a) - a*moments(k))/k
      end do
   end function moments

   !> Entries join in order, four to a pass, so that a stored zero changes no bit.
   pure subroutine combine(n, low, high, columns, entries, factor, x, y)
      integer(int64), intent(in) :: n, low, high
      integer(int64), intent(in), contiguous :: columns(:)
      real(real64), intent(in), contiguous :: entries(:)
      real(real64), intent(in) :: factor, x(n, 0:n - 1)
      real(real64), intent(inout) :: y(n)
      integer(int64) :: first, m, k, j(4)
      real(real64) :: c(4)

      y(low:high) = 0
      do first = 0, size(columns, kind=int64) - 1, 4
         m = min(4_int64, size(columns, kind=int64) - first)
         j = columns(first + 1)
         c = 0
         do k = 1, m
            j(k) = columns(first + k)
            c(k) = factor*entries(first + k)
         end do
         y(low:high) = (((y(low:high) + c(1)*x(low:high, j(1))) + c(2)*x(low:high, j(2))) &
                        + c(3)*x(low:high, j(3))) + c(4)*x(low:high, j(4))
      end do
   end subroutine combine

   !> A strip of columns at a time, so that its rows stay in cache.
   pure subroutine add_transpose(n, band, x)
      integer(int64), intent(in) :: n, band
      real(real64), intent(inout) :: x(n, n)
      integer(int64), parameter :: strip = 8
      integer(int64) :: first, i, j
      real(real64) :: both

      do first = 1, n, strip
         do j = first, min(n, first + strip - 1 + band)
            do i = max(first, j - band), min(first + strip - 1, j)
               both = x(i, j) + x(j, i)
               x(i, j) = both
               x(j, i) = both
            end do
         end do
      end do
   end subroutine add_transpose

   !> Clear the outer diagonals that are all below `floor`.
   pure subroutine narrow(n, floor, band, x)
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: floor
      integer(int64), intent(inout) :: band
      real(real64), intent(inout) :: x(n, n)
      integer(int64) :: i

      do while (band >= 0)
         do i = 1, n - band
            if (abs(x(i, i + band)) > floor .or. abs(x(i + band, i)) > floor) return
         end do
         do i = 1, n - band
            x(i, i + band) = 0
            x(i + band, i) = 0
         end do
         band = band - 1
      end do
   end subroutine narrow

end module spde_transition
