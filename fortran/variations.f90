!> Sums of powers of a field's increments, for each place.
module spde_variations
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_random, only: lanes
   implicit none (type, external)
   private
   public :: add_increments

contains

   !> An increment is the change over `lag` frames, or the value if that is 0, combined over a
   !> place and those at `offsets` from it. With v its square times the frame's scale, and w the
   !> frame's share, `sums` gains w, v and v**2. If there are `levels` l, it also gains l, l**2 and
   !> l**4. Whatever involves a NaN is skipped. `squares` is scratch space.
   pure subroutine add_increments(places, steps, lag, offsets, values, levels, factors, scales, &
                                  shares, squares, sums)
      integer(int64), intent(in) :: places, steps, lag, offsets(2)
      real(real64), intent(in), contiguous :: values(:, :), levels(:, :)
      real(real64), intent(in) :: factors(places, 3), scales(steps), shares(steps)
      real(real64), intent(out) :: squares(places)
      real(real64), intent(inout) :: sums(places, 6)
      real(real64), allocatable :: fourths(:)
      real(real64) :: past, v, level
      integer(int64) :: t, j, k, l

      past = merge(1, 0, lag > 0)
      k = offsets(1)
      l = offsets(2)
      if (size(levels, 2) == 0 .and. places >= lanes .and. (lag == 0 .or. k == l)) then
         allocate (fourths(places))
         call sum_without_gaps(size(values, 1, kind=int64), places, steps, lag, offsets, values, &
                               factors, scales, squares, fourths)
         if (all(squares == squares)) then
            sums(:, 1) = sums(:, 1) + sum(shares)
            sums(:, 2) = sums(:, 2) + squares
            sums(:, 3) = sums(:, 3) + fourths
            return
         end if
      end if
      do t = 1, steps
         associate (old => values(:, t), new => values(:, t + lag), share => shares(t))
            !$omp simd private(v)
            do j = 1, places
               v = scales(t)*(factors(j, 1)*(new(j) - past*old(j)) &
                              + factors(j, 2)*(new(j + k) - past*old(j + k)) &
                              + factors(j, 3)*(new(j + l) - past*old(j + l)))**2
               squares(j) = v
               sums(j, 1) = sums(j, 1) + unless_nan(share, v)
               sums(j, 2) = sums(j, 2) + unless_nan(v, v)
               sums(j, 3) = sums(j, 3) + unless_nan(v, v)**2
            end do
         end associate
         if (size(levels, 2) == 0) cycle
         !$omp simd private(level)
         do j = 1, places
            level = unless_nan(levels(j, t)*shares(t), squares(j))
            sums(j, 4) = sums(j, 4) + level
            sums(j, 5) = sums(j, 5) + level**2
            sums(j, 6) = sums(j, 6) + level**4
         end do
      end do
   end subroutine add_increments

   !> The usual case, which keeps the sums of a vector of places in registers.
   pure subroutine sum_without_gaps(width, places, steps, lag, offsets, u, factors, scales, &
                                    squares, fourths)
      integer(int64), intent(in) :: width, places, steps, lag, offsets(2)
      real(real64), intent(in) :: u(width, steps + lag), factors(places, 3), scales(steps)
      real(real64), intent(out) :: squares(places), fourths(places)
      ! Few enough frames for the cache to follow each of them along the places.
      integer(int64), parameter :: tile = 16
      real(real64) :: low(lanes), high(lanes), c(lanes, 3), v
      integer(int64) :: start, done, first, t, lane, i, k, l

      k = offsets(1)
      l = offsets(2)
      squares = 0
      fourths = 0
      do start = 1, steps, tile
         do done = 0, places - 1, lanes
            ! The last vector overlaps the one before, whose places it must not add again.
            first = min(done, places - lanes)
            c = factors(first + 1:first + lanes, :)
            if (first < done) c(:done - first, :) = 0
            low = squares(first + 1:first + lanes)
            high = fourths(first + 1:first + lanes)
            if (lag == 0) then
               do t = start, min(start + tile - 1, steps)
                  !$omp simd private(i, v)
                  do lane = 1, lanes
                     i = first + lane
                     v = c(lane, 1)*u(i, t) + c(lane, 2)*u(i + k, t) + c(lane, 3)*u(i + l, t)
                     v = scales(t)*v*v
                     low(lane) = low(lane) + v
                     high(lane) = high(lane) + v*v
                  end do
               end do
            else if (k == 0) then
               ! Loads are the limit, and a change at one place needs half as many.
               do t = start, min(start + tile - 1, steps)
                  !$omp simd private(v)
                  do lane = 1, lanes
                     v = c(lane, 1)*(u(first + lane, t + lag) - u(first + lane, t))
                     v = scales(t)*v*v
                     low(lane) = low(lane) + v
                     high(lane) = high(lane) + v*v
                  end do
               end do
            else
               do t = start, min(start + tile - 1, steps)
                  !$omp simd private(i, v)
                  do lane = 1, lanes
                     i = first + lane
                     v = c(lane, 1)*(u(i, t + lag) - u(i, t)) &
                         + c(lane, 2)*(u(i + k, t + lag) - u(i + k, t))
                     v = scales(t)*v*v
                     low(lane) = low(lane) + v
                     high(lane) = high(lane) + v*v
                  end do
               end do
            end if
            squares(first + 1:first + lanes) = low
            fourths(first + 1:first + lanes) = high
         end do
      end do
   end subroutine sum_without_gaps

   !> `value`, or 0 if `test` is NaN. It works on the bits, as a comparison would not vectorise.
   pure real(real64) function unless_nan(value, test)
      real(real64), intent(in) :: value, test
      integer(int64), parameter :: least_nan = shiftl(2047_int64, 52) + 1
      integer(int64) :: mask

      mask = -shiftr(iand(transfer(test, mask), huge(mask)) - least_nan, 63)
      unless_nan = transfer(iand(transfer(value, mask), mask), value)
   end function unless_nan

end module spde_variations
