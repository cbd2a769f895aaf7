!> The likelihood of pyspde/inference/first_order.py, for the sums over one group of equal steps.
!>
!> With x the coupling terms and b their parameters times the step, a mode's next value has mean
!> growth * w, where w = u + b . x. A parameter moves that mean by a multiple of w or of one x.
module spde_likelihood
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_exponentials, only: exact_steps, tilts
   implicit none (type, external)
   private
   public :: weigh_group, by_mode_columns

   !> What `weigh_group` leaves for each mode. The rest of its columns are scratch space.
   integer(int64), parameter :: rate = 1, change = 2, variance = 3, squares = 4
   integer(int64), parameter :: tilt = 5, weight = 6, scratch = 7, by_mode_columns = 7

contains

   !> The position among the sums of the product of series i and j, counted from 0.
   pure integer(int64) function pair(i, j, count)
      integer(int64), intent(in) :: i, j, count

      pair = min(i, j)*count - min(i, j)*(min(i, j) + 1)/2 + max(i, j) + 1
   end function pair

   pure real(real64) function total(n, a, b, c)
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: a(n), b(n), c(n)
      real(real64) :: running
      integer(int64) :: k

      running = 0
      !$omp simd reduction(+:running)
      do k = 1, n
         running = running + a(k)*b(k)*c(k)
      end do
      total = running
   end function total

   !> `values` are the parameters of the `diagonals`, then of the couplings. `free` lists the
   !> positions of those to differentiate by: one past them all is gamma, and the last entry, 0, is
   !> log sigma. `noise` holds the squared amplitudes at sigma = 1, and `tilted` the derivatives of
   !> their logarithms by gamma. The results are those of `Local` in pyspde/inference/scoring.py.
   pure subroutine weigh_group(n, diagonals, couplings, free, values, step, count, sums, noise, &
                               tilted, weights, level, slope, information, modes, products, &
                               left, factors)
      integer(int64), intent(in) :: n, couplings
      integer(int64), intent(in), contiguous :: free(:)
      real(real64), intent(in), contiguous :: diagonals(:, :), values(:)
      real(real64), intent(in) :: step, count, sums(n, (couplings + 2)*(couplings + 3)/2)
      real(real64), intent(in) :: noise(n), tilted(n), weights(n)
      real(real64), intent(out) :: level(2), slope(size(free), 2)
      real(real64), intent(out) :: information(size(free), size(free), 2)
      real(real64), intent(out) :: modes(n, by_mode_columns), products(n, 0:couplings)
      real(real64), intent(out) :: left(n, 0:couplings + 1), factors(n, size(free), 2)
      integer(int64) :: series(size(free)), terms, last, a, b, i, j
      real(real64) :: coupled

      terms = size(diagonals, 2, kind=int64)
      last = couplings + 1
      modes(:, rate) = 0
      do i = 1, terms
         modes(:, rate) = modes(:, rate) + values(i)*step*diagonals(:, i)
      end do
      call exact_steps(n, modes(:, rate), modes(:, change), modes(:, variance))
      call tilts(n, modes(:, rate), modes(:, change), modes(:, variance), modes(:, tilt))
      modes(:, variance) = modes(:, variance)*step*noise
      modes(:, weight) = weights/modes(:, variance)

      ! The residual's products with each series, and those of w with all but the last.
      do j = 0, last
         modes(:, scratch) = 0
         do i = 1, couplings
            modes(:, scratch) = modes(:, scratch) &
                                + values(terms + i)*step*sums(:, pair(i, j, last + 1))
         end do
         left(:, j) = sums(:, pair(j, last, last + 1)) - modes(:, change)*sums(:, j + 1) &
                      - (1 + modes(:, change))*modes(:, scratch)
         if (j < last) products(:, j) = sums(:, j + 1) + modes(:, scratch)
      end do
      modes(:, squares) = left(:, last) - modes(:, change)*left(:, 0)
      ! Column 0 turns from u to w.
      do i = 1, couplings
         coupled = values(terms + i)*step
         modes(:, squares) = modes(:, squares) - (1 + modes(:, change))*coupled*left(:, i)
         left(:, 0) = left(:, 0) + coupled*left(:, i)
         products(:, 0) = products(:, 0) + coupled*products(:, i)
      end do

      ! How each parameter, and last log sigma, moves the mean and the log variance.
      series = -1
      factors(:, size(series), 2) = 2
      do a = 1, size(free, kind=int64) - 1
         if (free(a) <= terms) then
            series(a) = 0
            factors(:, a, 1) = step*diagonals(:, free(a))*(1 + modes(:, change))
            factors(:, a, 2) = step*diagonals(:, free(a))*modes(:, tilt)
         else if (free(a) <= terms + couplings) then
            series(a) = free(a) - terms
            factors(:, a, 1) = step*(1 + modes(:, change))
         else
            factors(:, a, 2) = tilted
         end if
      end do

      modes(:, scratch) = log(modes(:, variance))
      level(1) = total(n, modes(:, weight), modes(:, squares), factors(:, size(series), 2))/2
      level(2) = count*total(n, weights, modes(:, scratch), factors(:, size(series), 2))/2
      information = 0
      do a = 1, size(series, kind=int64)
         if (series(a) >= 0) modes(:, scratch) = factors(:, a, 1)*modes(:, weight)
         do b = 1, a
            i = min(series(a), series(b))
            j = max(series(a), series(b))
            if (i == 0) then
               information(a, b, 1) = total(n, modes(:, scratch), factors(:, b, 1), products(:, j))
            else if (i > 0) then
               information(a, b, 1) = total(n, modes(:, scratch), factors(:, b, 1), &
                                            sums(:, pair(i, j, last + 1)))
            end if
            if (j <= 0) information(a, b, 2) = count/2*total(n, weights, factors(:, a, 2), &
                                                             factors(:, b, 2))
            information(b, a, :) = information(a, b, :)
         end do
      end do
      slope = 0
      do a = 1, size(free, kind=int64)
         if (series(a) >= 0) slope(a, 1) = -2*total(n, modes(:, weight), factors(:, a, 1), &
                                                    left(:, series(a)))
         if (series(a) <= 0) slope(a, 1) = slope(a, 1) - total(n, modes(:, weight), &
                                                               modes(:, squares), factors(:, a, 2))
         slope(a, 2) = information(a, size(series), 2)
      end do
   end subroutine weigh_group

end module spde_likelihood
