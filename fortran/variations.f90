!> Sums of powers of a field's increments, for each place.
module spde_variations
   use, intrinsic :: iso_fortran_env, only: int64, real64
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
      real(real64) :: past, scale, share, v, level
      integer(int64) :: t, j, k, l

      past = merge(1, 0, lag > 0)
      k = offsets(1)
      l = offsets(2)
      do t = 1, steps
         scale = scales(t)
         share = shares(t)
         associate (old => values(:, t), new => values(:, t + lag))
            !$omp simd private(v)
            do j = 1, places
               v = scale*(factors(j, 1)*(new(j) - past*old(j)) &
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
            level = unless_nan(levels(j, t)*share, squares(j))
            sums(j, 4) = sums(j, 4) + level
            sums(j, 5) = sums(j, 5) + level**2
            sums(j, 6) = sums(j, 6) + level**4
         end do
      end do
   end subroutine add_increments

   !> `value`, or 0 if `test` is NaN. It works on the bits, as a comparison would not vectorise.
   pure real(real64) function unless_nan(value, test)
      real(real64), intent(in) :: value, test
      integer(int64), parameter :: least_nan = shiftl(2047_int64, 52) + 1
      integer(int64) :: mask

      mask = -shiftr(iand(transfer(test, mask), huge(mask)) - least_nan, 63)
      unless_nan = transfer(iand(transfer(value, mask), mask), value)
   end function unless_nan

end module spde_variations
